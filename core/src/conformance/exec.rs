//! Requirements on commands in a container.

use std::time::Duration;

use rekind_plugin_api::message::{Exec, Exit};
use rekind_plugin_api::{Call, pipe};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::fixture::PLAIN;
use super::{Checked, Fixture, require, same};
use crate::Error;
use crate::util::error::Context;

/// How long to wait for what should happen at once. A provider that fails here would hang.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn runs(fixture: &Fixture) -> Checked {
    same("the output", fixture.shell(PLAIN, "echo one; echo two").await?, "one\ntwo\n")
}

pub(super) async fn exit_status(fixture: &Fixture) -> Checked {
    // Engines' command lines use the high ones for failures of their own.
    for code in [1, 125, 127, 255] {
        let request = shell(fixture, &format!("echo unheard; exit {code}"));
        let exit = fixture.provider().exec(request, fixture.call()).await;
        same("the status", exit.context(format!("`exit {code}` fails the call"))?.code, code)?;
    }
    let missing = Exec { command: vec!["no-such-program".into()], ..shell(fixture, "") };
    let exit = fixture.provider().exec(missing, fixture.call()).await;
    require!(!exit.is_ok_and(|exit| exit.code == 0), "a missing program has status 0");
    Ok(())
}

pub(super) async fn separate_errors(fixture: &Fixture) -> Checked {
    let Exec { container, command } = shell(fixture, "echo out; echo err >&2; exit 3");
    let finished = fixture.engine.command(&container, command).finish().await?;
    same("the output", String::from_utf8_lossy(&finished.output), "out\n")?;
    // An engine's command line may add remarks of its own.
    let errors = finished.errors;
    require!(errors.lines().any(|line| line == "err"), "the errors are {errors:?}, not \"err\"");
    same("the status", finished.code, 3)
}

pub(super) async fn arguments(fixture: &Fixture) -> Checked {
    let odd = ["", "a  b", "--help", "-i", "--", "$HOME", "'\"", "\\n", "*", "a\nb", "a;b,c", "é☸"];
    let command = ["sh", "-c", "printf '<%s>' \"$@\"", "sh"].into_iter().chain(odd);
    let output = fixture.engine.command(&fixture.container(PLAIN), command).run().await?;
    let wanted = odd.map(|argument| format!("<{argument}>")).concat();
    same("what the command got", String::from_utf8_lossy(&output), wanted)
}

pub(super) async fn end_of_input(fixture: &Fixture) -> Checked {
    let Exec { container, command } = shell(fixture, "cat; echo end");
    let cat = || fixture.engine.command(&container, &command).limit(PATIENCE);
    for (cat, wanted) in
        [(cat().input("a"), "aend\n"), (cat().input(""), "end\n"), (cat(), "end\n")]
    {
        same("the output", String::from_utf8_lossy(&cat.run().await?), wanted)?;
    }
    Ok(())
}

pub(super) async fn binary(fixture: &Fixture) -> Checked {
    // It begins with the keys that detach a terminal, and has every byte value.
    let mut data = vec![0x10, 0x11];
    data.extend((0..4u32 << 20).map(|index| index.wrapping_mul(2_654_435_761).to_be_bytes()[0]));
    let cat = fixture.engine.command(&fixture.container(PLAIN), ["cat"]);
    let output = cat.input(data.clone()).limit(PATIENCE * 4).run().await?;
    same("the number of bytes that came back", output.len(), data.len())?;
    require!(output == data, "the bytes that came back differ");
    Ok(())
}

pub(super) async fn converses(fixture: &Fixture) -> Checked {
    let (exec, mut input, mut output) = start(fixture, "exec cat")?;
    let talk = async {
        // No newline, and the first of the keys that detach a terminal, which some hold back.
        for words in ["one", "two\x10", "\x11three"] {
            input.write_all(words.as_bytes()).await?;
            input.flush().await?;
            hear(&mut output, words).await?;
        }
        drop(input);
        Ok(())
    };
    same("the status", tokio::try_join!(exec, talk)?.0.code, 0)
}

pub(super) async fn unread_input(fixture: &Fixture) -> Checked {
    let (exec, _open_input, _output) = start(fixture, "exit 4")?;
    let exit = timeout(PATIENCE, exec).await;
    let exit = exit.map_err(|_| Error::new("the call waits for its input to end"))??;
    same("the status with the input left open", exit.code, 4)?;

    let Exec { container, command } = shell(fixture, "exit 5");
    let flooded = fixture.engine.command(&container, command).input(vec![0; 4 << 20]);
    same("the status with the input full", flooded.limit(PATIENCE).finish().await?.code, 5)
}

pub(super) async fn cancel(fixture: &Fixture) -> Checked {
    let (exec, _input, mut output) = start(fixture, "printf ready; exec sleep 600")?;
    tokio::select! {
        exit = exec => return Err(Error::new(format!("the command ended early: {:?}", exit?)).into()),
        heard = hear(&mut output, "ready") => heard?,
    }
    // The output ends when the call has returned and no child of the provider holds it.
    let end = timeout(PATIENCE, output.read_to_end(&mut Vec::new())).await;
    require!(end.is_ok(), "the output is still open {PATIENCE:?} after the cancel");
    runs(fixture).await
}

fn shell(fixture: &Fixture, script: &str) -> Exec {
    let command = ["sh", "-c", script].map(String::from).into();
    Exec { container: fixture.container(PLAIN), command }
}

/// A call that runs `script`, with its input and its output.
fn start(
    fixture: &Fixture,
    script: &str,
) -> Checked<(impl Future<Output = Checked<Exit>>, impl AsyncWrite + Unpin, impl AsyncRead + Unpin)>
{
    let ((their_input, input), (output, their_output)) = (pipe()?, pipe()?);
    let call = Call { input: Some(their_input), output: Some(their_output), ..fixture.call() };
    let exec = fixture.provider().exec(shell(fixture, script), call);
    Ok((async { Ok(exec.await?) }, input.into_async()?, output.into_async()?))
}

async fn hear(output: &mut (impl AsyncRead + Unpin), words: &str) -> Checked {
    let mut heard = vec![0; words.len()];
    let read = timeout(PATIENCE, output.read_exact(&mut heard)).await;
    require!(matches!(read, Ok(Ok(_))), "{words:?} did not come while the command was running");
    same("the output", String::from_utf8_lossy(&heard), words)
}
