//! Shows how streams are doing: bars on a terminal, and elsewhere a plain line now and then.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tidemill_model::{RunState, StreamReport};

use crate::output::printable;

pub const REFRESH: Duration = Duration::from_millis(100);
const PLAIN_LINE_EVERY: Duration = Duration::from_secs(10);
const WITH_TOTAL: &str = "{prefix:24!} [{bar:24}] {human_pos:>11} rows  {msg:>9}/s  {eta} left";
const WITHOUT_TOTAL: &str = "{prefix:24!} {spinner} {human_pos:>11} rows  {msg:>9}/s  {elapsed}";

pub struct Bars {
    terminal: MultiProgress,
    /// By the stream's place in its run.
    bars: HashMap<usize, ProgressBar>,
    last_line: Instant,
}

impl Bars {
    pub fn new() -> Self {
        Self { terminal: MultiProgress::new(), bars: HashMap::new(), last_line: Instant::now() }
    }

    /// Writes to standard error, above the bars.
    pub fn logger(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let terminal = self.terminal.clone();
        move |text| terminal.suspend(|| _ = std::io::stderr().write_all(text.as_bytes()))
    }

    pub fn show(&mut self, streams: &[StreamReport]) {
        let running = streams.iter().enumerate().filter(|(_, stream)| stream.state == RunState::Running);
        if self.terminal.is_hidden() {
            if self.last_line.elapsed() >= PLAIN_LINE_EVERY {
                self.last_line = Instant::now();
                running.for_each(|(_, it)| {
                    self.logger()(&format!("{}: {} rows so far\n", printable(&it.stream), it.rows))
                });
            }
            return;
        }
        self.bars.retain(|at, _| streams.get(*at).is_some_and(|stream| stream.state == RunState::Running));
        for (at, stream) in running {
            let bar = self.bars.entry(at).or_insert_with(|| self.terminal.add(ProgressBar::no_length()));
            let total = stream.expected.filter(|total| *total >= stream.rows);
            if let Ok(style) = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL }) {
                bar.set_style(style.progress_chars("=> "));
            }
            bar.set_length(total.unwrap_or(u64::MAX));
            bar.set_position(stream.rows);
            bar.set_prefix(printable(&stream.stream).into_owned());
            bar.set_message(HumanCount((stream.rows as f64 / stream.seconds.max(0.001)) as u64).to_string());
        }
    }
}
