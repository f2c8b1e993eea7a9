//! The live view on a terminal. The run is read on another thread, so keys and resizing answer at once.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};

use super::Choice;
use super::follower::Follower;
use crate::report::watch::Snapshot;
use crate::report::watch::screen::Screen;

const TICK: Duration = Duration::from_millis(200);

static TOLD_TO_END: AtomicBool = AtomicBool::new(false);

pub fn show(run: &Path, snapshot: Snapshot, mut follower: Follower, choice: Choice) -> Result<()> {
    extern "C" fn end(_: libc::c_int) {
        TOLD_TO_END.store(true, Relaxed);
    }
    for signal in [libc::SIGTERM, libc::SIGINT] {
        // SAFETY: the handler only stores to an atomic. Without it, the terminal would be left raw.
        unsafe { libc::signal(signal, end as *const () as libc::sighandler_t) };
    }
    let (sender, news) = mpsc::sync_channel(1);
    std::thread::spawn(move || while sender.send(follower.next()).is_ok() {});
    let terminal = ratatui::try_init().context("cannot take over the terminal. Use --once, or pipe the output");
    let result = terminal.and_then(|mut terminal| run_until_quit(&mut terminal, run, snapshot, &news, choice));
    ratatui::restore();
    result
}

fn run_until_quit(
    terminal: &mut DefaultTerminal,
    run: &Path,
    mut snapshot: Snapshot,
    news: &Receiver<Result<Snapshot>>,
    choice: Choice,
) -> Result<()> {
    let coloured = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let name = run.display().to_string();
    // Until a key picks a process, the view follows the leak.
    let (mut picked, mut trouble) = (None, None);
    while !TOLD_TO_END.load(Relaxed) {
        match news.try_recv() {
            Ok(Ok(newer)) => (snapshot, trouble) = (newer, None),
            Ok(Err(error)) => trouble = Some(format!("{error:#}")),
            Err(_) => {}
        }
        let processes = &snapshot.processes;
        let by_key = processes.iter().position(|process| Some(&process.id) == picked.as_ref());
        let by_flag = [snapshot.lead].into_iter().chain(0..processes.len());
        let mut by_flag = by_flag.filter(|index| processes.get(*index).is_some_and(|one| choice.includes(one)));
        let process = by_key.or(by_flag.next()).unwrap_or(snapshot.lead);
        let screen = Screen { name: &name, snapshot: &snapshot, process, trouble: trouble.as_deref(), coloured };
        terminal.draw(|frame| screen.draw(frame))?;

        let Some(key) = event::poll(TICK)?.then(event::read).transpose()?.and_then(|one| one.as_key_press_event())
        else {
            continue;
        };
        let step = match key.code {
            KeyCode::Char('q') | KeyCode::Esc => break,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
            KeyCode::Right | KeyCode::Down | KeyCode::Tab | KeyCode::Char('l') => 1,
            KeyCode::Left | KeyCode::Up | KeyCode::BackTab | KeyCode::Char('h') => processes.len().saturating_sub(1),
            _ => continue,
        };
        picked = (process + step).checked_rem(processes.len()).map(|index| processes[index].id.clone());
    }
    Ok(())
}
