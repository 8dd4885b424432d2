//! Shell completions and the manual page, generated from the command line's own definition.

use std::io;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;

use crate::{Cli, Global, output};

const LAST_SECTIONS: &str = "\
.SH ENVIRONMENT
.TP
.B UENIC_DEVICE
The device, if \\-d is not given.
.SH EXIT STATUS
0 on success, 1 on failure or interruption, 2 on bad usage.
";

pub fn completions(global: &Global, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "uenic", &mut script);
    print(global, "script", &script)
}

/// One page, with a section for each command.
pub fn page(global: &Global) -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let (top, mut page) = (Man::new(command.clone()), Vec::new());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    top.render_options_section(&mut page)?;
    page.extend(b".SH COMMANDS\n");
    describe_commands(&command, &mut page)?;
    page.extend(LAST_SECTIONS.as_bytes());
    print(global, "page", &page)
}

fn describe_commands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        // The options of every command are described once, at the top.
        let is_common = |id: &str| ["help", "device", "json", "yes"].contains(&id);
        let own = command.clone().mut_args(|arg| {
            let is_hidden = arg.is_hide_set() || is_common(arg.get_id().as_str());
            arg.hide(is_hidden)
        });
        let (man, mut sections) = (Man::new(own), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        let name = command.get_bin_name().unwrap_or(command.get_name());
        page.extend(format!(".SS \"{name}\"\n").as_bytes());
        // Within a command's part, each of its sections is only a paragraph.
        for line in
            String::from_utf8_lossy(&sections).lines().filter(|line| !line.contains(" .ds Aq "))
        {
            page.extend(if line.starts_with(".SH") { ".PP" } else { line }.as_bytes());
            page.push(b'\n');
        }
        describe_commands(command, page)?;
    }
    Ok(())
}

fn print(global: &Global, key: &str, text: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(text);
    if global.json { output::print(json!({ key: text })) } else { output::print(text.trim_end()) }
}
