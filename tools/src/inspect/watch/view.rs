//! The screen of `stats --watch`.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, RenderDirection, Row, Sparkline, Table};

use super::history::History;
use crate::inspect::spell::{bit_rate, per_second};
use crate::output;

/// Each row's label, and its counter.
type Rows = [(&'static str, &'static str)];

const RESENDS: &Rows = &[
    ("overtaken", "retrans_fast"),
    ("tail-loss probe", "retrans_probe"),
    ("timeout", "retrans_timeout_events"),
    ("NACK", "retrans_nack"),
    ("needless, of those", "retrans_spurious"),
    ("peer not ready", "rnr_retries"),
    ("peers given up", "unresponsive_remote_events"),
    ("failed sends", "send_errors"),
];
const ARRIVALS: &Rows = &[
    ("messages", "recv_wrs"),
    ("out of order", "rx_out_of_order"),
    ("duplicates", "rx_duplicate"),
    ("no receive posted", "rx_not_ready"),
    ("dropped", "rx_drops"),
    ("bad CRC, of those", "rx_bad_crc"),
    ("port overruns", "port_overruns"),
    ("port discards", "port_discards"),
];

pub fn draw(frame: &mut Frame<'_>, device: &str, history: &History) {
    let table_height = RESENDS.len() as u16 + 2;
    // Apart, so that even the smallest terminal says how to quit.
    let [title, body] = Layout::vertical([Length(1), Fill(1)]).areas(frame.area());
    let [tx, rx, resent, tables] =
        Layout::vertical([Fill(1), Fill(1), Fill(1), Length(table_height)]).areas(body);
    let [heading, keys] = Layout::horizontal([Fill(1), Length(8)]).areas(title);
    let user = output::escape(history.user());
    frame.render_widget(Line::from(vec![device.bold(), "  ".into(), user.into()]), heading);
    frame.render_widget(Line::from("q quits").dim().right_aligned(), keys);

    for (area, label, bytes, packets, color) in [
        (tx, "Sent", "tx_bytes", "tx_pkts", Color::Green),
        (rx, "Received", "rx_bytes", "rx_pkts", Color::Cyan),
        (resent, "Resent", "retrans_bytes", "retrans_pkts", Color::Red),
    ] {
        let rates: Vec<f64> =
            history.rates(bytes).take(area.width.saturating_sub(2).into()).collect();
        let (now, packets) = (bit_rate(history.rate(bytes)), per_second(history.rate(packets)));
        let peak = bit_rate(rates.iter().copied().fold(0.0, f64::max));
        let block = Block::bordered()
            .title(format!(" {label} {now}, packets {packets} "))
            .title(Line::from(format!(" peak {peak} ")).right_aligned());
        // A lying card's rates must not overflow the widget's arithmetic.
        let bars = rates.iter().map(|&rate| (rate as u64).min(1 << 40));
        let sparkline = Sparkline::default().data(bars).direction(RenderDirection::RightToLeft);
        frame.render_widget(sparkline.style(Style::new().fg(color)).block(block.reset()), area);
    }

    let [left, right] = Layout::horizontal([Fill(1); 2]).areas(tables);
    draw_table(frame, left, " Why packets were resent ", RESENDS, history);
    draw_table(frame, right, " Arrivals ", ARRIVALS, history);
}

fn draw_table(frame: &mut Frame<'_>, area: Rect, title: &str, rows: &Rows, history: &History) {
    let row = |&(label, name): &(&'static str, &str)| {
        let (total, rate) = (history.total(name)?, history.rate(name));
        let numbers = [per_second(rate), total.to_string()].map(|n| Line::from(n).right_aligned());
        let row = Row::new([Line::from(label)].into_iter().chain(numbers));
        Some(if rate > 0.0 { row.bold() } else { row })
    };
    let table = Table::new(rows.iter().filter_map(row), [Length(18), Length(7), Fill(1)]);
    frame.render_widget(table.block(Block::bordered().title(title)), area);
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::history::tests::history;
    use super::*;

    fn screen(width: u16, height: u16, history: &History) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, "sim", history)).unwrap();
        terminal.backend().buffer().content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn the_screen_shows_rates_and_reasons_and_no_control_characters() {
        let user = "evil\x1b[2J";
        let history =
            history(&["tx_bytes", "retrans_probe"], &[(user, Some(0)), (user, Some(2500))]);
        let screen = screen(80, 24, &history);
        let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in [r"sim evil\u{1b}[2J", "Sent 10kb/s", "tail-loss probe 1.25k/s 2500", "█│"]
        {
            assert!(words.contains(expected), "no {expected} in\n{screen}");
        }
    }

    #[test]
    fn any_size_and_any_count_can_be_drawn() {
        let history = history(&["tx_bytes"], &[("a", Some(0)), ("a", Some(u64::MAX))]);
        for (width, height) in [(0, 0), (1, 1), (10, 5), (300, 100)] {
            assert_eq!(screen(width, height, &history).contains("q quits"), width >= 10);
        }
    }

    #[test]
    fn every_row_names_a_real_counter() {
        let stats = uenic::Device::open("sim").unwrap().manager().stats().unwrap();
        let counters = crate::inspect::stats::counters(&stats);
        for (_, name) in [RESENDS, ARRIVALS].concat() {
            assert!(counters.iter().any(|counter| counter.name == name), "{name}");
        }
    }
}
