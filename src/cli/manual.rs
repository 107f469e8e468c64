//! Keeps the manual's list of commands the same as `--help`.

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");
/// A flag that so many commands have is listed once, at the end.
const SHARED_FROM: usize = 4;

fn row(arg: &Arg) -> String {
    let value = arg.get_value_names().map(|names| names[0].to_string());
    let name = match (arg.get_long(), value.filter(|_| arg.get_action().takes_values())) {
        (Some(long), Some(value)) => format!("--{long} {value}"),
        (Some(long), None) => format!("--{long}"),
        (None, value) => value.unwrap_or_default(),
    };
    let short = arg.get_short().map(|it| format!("`-{it}`, ")).unwrap_or_default();
    let default = arg.get_default_values().first().filter(|_| arg.get_action().takes_values());
    let default = default.map(|it| format!(" [default: {}]", it.display())).unwrap_or_default();
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let [name, help] = [name, help].map(|it| it.replace('|', "\\|"));
    format!("| {short}`{name}` | {help}{default} |\n")
}

fn rows(command: &Command) -> Vec<String> {
    let is_listed = |it: &&Arg| !it.is_hide_set() && it.get_help().is_some();
    command.get_arguments().filter(is_listed).map(row).collect()
}

fn page() -> String {
    let (root, mut commands) = (super::Cli::command(), Vec::new());
    for command in root.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = command.get_name();
        commands.push((name.to_owned(), command));
        commands
            .extend(command.get_subcommands().map(|it| (format!("{name} {}", it.get_name()), it)));
    }
    let table = |rows: String| match rows.is_empty() {
        true => rows,
        false => format!("\n| argument | meaning |\n|---|---|\n{rows}"),
    };
    let mut shared = indexmap::IndexMap::<String, indexmap::IndexSet<String>>::new();
    let mut page = "# Commands\n\nThis page is generated from `reprolab COMMAND --help`. \
        [Shared flags](#shared-flags) are at the end.\n"
        .to_owned();
    for (name, command) in &commands {
        let mut own = String::new();
        for row in rows(command) {
            let users = commands.iter().filter(|it| rows(it.1).contains(&row));
            match Vec::from_iter(users.map(|it| format!("`{}`", it.0))) {
                users if users.len() < SHARED_FROM => own += &row,
                users => drop(shared.entry(users.join(", ")).or_default().insert(row)),
            }
        }
        page += &format!("\n## {name}\n\n{}.\n{}", command.get_about().unwrap(), table(own));
    }
    page += &format!("\n## Shared flags\n\nFor every command:\n{}", table(rows(&root).concat()));
    for (users, rows) in shared {
        page += &format!("\nFor {users}:\n{}", table(rows.into_iter().collect()));
    }
    page
}

#[test]
fn commands_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page(), "run this test with UPDATE_DOCS=1");
}
