//! A provider in Rust, called through the table.

use std::sync::Mutex;

use rekind_plugin_api::message::{Empty, Exec, Exit, Open, Probe};
use rekind_plugin_api::{
    Call, Definition, ErrorKind, Events, Provider, Result, async_trait, pipe, provider_entry,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::engine::Engine;

/// The variants of the instances that have been closed. Each test has its own variant.
static CLOSED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static KEPT: Mutex<Option<Events>> = Mutex::new(None);

struct Toy(Open);

#[async_trait]
impl Provider for Toy {
    async fn probe(&self, _: Empty, call: Call) -> Result<Probe> {
        call.events.warn("in time");
        *KEPT.lock().unwrap() = Some(call.events);
        Ok(Probe { version: self.0.protocol.clone(), endpoint: self.0.variant.clone().unwrap() })
    }

    async fn exec(&self, request: Exec, mut call: Call) -> Result<Exit> {
        match request.command[0].as_str() {
            "cat" => {
                let mut output = call.take_output()?.into_async()?;
                tokio::io::copy(&mut call.take_input()?.into_async()?, &mut output).await?;
            }
            "true" => {}
            other => panic!("no {other} here"),
        }
        Ok(Exit { code: 0 })
    }
}

impl Drop for Toy {
    fn drop(&mut self) {
        assert!(tokio::runtime::Handle::try_current().is_ok());
        CLOSED.lock().unwrap().extend(self.0.variant.take());
    }
}

const TOY: Definition = Definition {
    name: "toy",
    version: "1.0.0",
    capabilities: &["play"],
    open: |open| Ok(Box::new(Toy(open))),
};

async fn toy(bench: &Bench, variant: &str) -> Engine {
    let providers = bench.providers().builtin("toy", provider_entry!(TOY)).alias(variant, "toy");
    providers.engine_named(variant).await.unwrap()
}

fn times_closed(variant: &str) -> usize {
    CLOSED.lock().unwrap().iter().filter(|closed| *closed == variant).count()
}

#[tokio::test]
async fn requests_replies_events_and_errors_cross() {
    let bench = Bench::new();
    let engine = toy(&bench, "plain").await;
    assert!(engine.can("play"));
    let probe = engine.provider().probe(Empty {}, engine.call()).await.unwrap();
    assert_eq!([&*probe.version, &*probe.endpoint], [rekind_plugin_api::PROTOCOL, "plain"]);
    KEPT.lock().unwrap().take().unwrap().warn("too late");
    assert_eq!(bench.said(), ["in time"]);

    let error = engine.provider().info(Empty {}, engine.call()).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unsupported);
    assert_eq!(times_closed("plain"), 0);
    drop(engine);
    assert_eq!(times_closed("plain"), 1);
}

#[tokio::test]
async fn large_execs_stream_both_ways_at_once() {
    let engine = toy(&Bench::new(), "large").await;
    let bytes: Vec<u8> = (0..2_000_000u32).flat_map(u32::to_le_bytes).collect();
    let cat = || engine.command("box", ["cat"]).input(bytes.clone()).run();
    let (first, second) = tokio::try_join!(cat(), cat()).unwrap();
    assert!(first == bytes && second == bytes);
    // One that never reads must not leave the writer waiting.
    assert_eq!(engine.command("box", ["true"]).input(bytes).run().await.unwrap(), b"");
}

#[tokio::test]
async fn a_cancel_in_mid_stream_ends_the_call_and_the_provider_still_closes() {
    let bench = Bench::new();
    let engine = toy(&bench, "cancel").await;
    let ((input, feed), (echo, output)) = (pipe().unwrap(), pipe().unwrap());
    let (mut feed, mut echo) = (feed.into_async().unwrap(), echo.into_async().unwrap());
    feed.write_all(b"x").await.unwrap();
    tokio::select! {
        _ = engine.command("box", ["cat"]).input_from(input).output_to(output).run() => {
            panic!("the input is still open")
        }
        byte = echo.read_u8() => assert_eq!(byte.unwrap(), b'x'),
    }
    drop(engine);
    assert_eq!(times_closed("cancel"), 1);
    assert_eq!(bench.said(), [""; 0]);
    assert_eq!(echo.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_panic_fails_the_call_and_the_next_gets_a_new_instance() {
    let engine = toy(&Bench::new(), "panic").await;
    let error = engine.command("box", ["luck"]).run().await.unwrap_err().to_string();
    assert!(error.ends_with("built-in toy provider panicked in container.exec: no luck here"));
    assert_eq!(times_closed("panic"), 1);
    engine.command("box", ["true"]).run().await.unwrap();
    drop(engine);
    assert_eq!(times_closed("panic"), 2);
}
