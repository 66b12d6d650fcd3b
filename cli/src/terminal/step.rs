//! A step's title, and its spinner or progress bar.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rekind_core::Step;

use crate::args::duration;

const FRAME: Duration = Duration::from_millis(100);
const SPINNER: &str = " {spinner:.cyan} {wide_msg}";
const COUNTER: &str = " {spinner:.cyan} {wide_msg} {bytes}";
const BAR: &str = " {spinner:.cyan} {wide_msg} {bar:20.cyan/dim} {bytes}/{total_bytes}";

/// kind's words, which people know and scripts look for.
pub(super) fn title(step: &Step) -> String {
    match step {
        Step::EnsureImage(image) => {
            let name = image.split_once('@').map_or(image.as_str(), |(name, _digest)| name);
            format!("Ensuring node image ({name}) 🖼️")
        }
        Step::PrepareNodes(count) => format!("Preparing nodes {}", "📦 ".repeat(*count)),
        Step::ConfigureLoadBalancer => "Configuring the external load balancer ⚖️".into(),
        Step::WriteConfiguration => "Writing configuration 📜".into(),
        Step::StartControlPlane => "Starting control-plane 🕹️".into(),
        Step::InstallCni => "Installing CNI 🔌".into(),
        Step::InstallStorage => "Installing StorageClass 💾".into(),
        Step::JoinControlPlanes => "Joining more control-plane nodes 🎮".into(),
        Step::JoinWorkers => "Joining worker nodes 🚜".into(),
        Step::Wait(limit) => {
            format!("Waiting ≤ {} for control-plane = Ready ⏳", duration::format(*limit))
        }
        Step::Other(words) => words.clone(),
        other => format!("{other:?}"),
    }
}

/// A step that has not ended.
pub(super) struct Running {
    title: String,
    /// None unless the terminal is capable.
    bar: Option<ProgressBar>,
    template: &'static str,
}

impl Running {
    pub(super) fn start(title: String, animated: bool) -> Self {
        let bar = animated.then(|| {
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
            let bar = bar.with_style(style(SPINNER)).with_message(title.clone());
            bar.enable_steady_tick(FRAME);
            bar
        });
        Self { title, bar, template: SPINNER }
    }

    pub(super) fn advance(&mut self, done: u64, total: Option<u64>) {
        let Some(bar) = &self.bar else { return };
        let template = if total.is_some() { BAR } else { COUNTER };
        if std::mem::replace(&mut self.template, template) != template {
            bar.set_style(style(template));
        }
        // A total is an estimate.
        bar.set_length(total.unwrap_or(0).max(done));
        bar.set_position(done);
    }

    /// Takes the spinner off the screen while `write` runs.
    pub(super) fn suspend(&self, mut write: impl FnMut()) {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Takes the spinner off the screen, and returns the title.
    pub(super) fn finish(self) -> String {
        if let Some(bar) = self.bar {
            bar.finish_and_clear();
        }
        self.title
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ")
        .progress_chars("━╸─")
}
