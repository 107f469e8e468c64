//! `reprolab findings`.

use std::path::PathBuf;

use chrono::{NaiveDate, Utc};
use console::style;
use reprolab_core::error::InputError;
use reprolab_core::util::text::{plural, printable, printable_line};
use reprolab_evidence::report::terminal::table;

use super::flags::Artifacts;
use super::{Outcome, output};
use crate::ledger::accepted::{self, Acceptance};
use crate::ledger::{Ledger, Row, State};
use crate::search::folder::read_known;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// A file of accepted findings, beside reprolab-accepted.yaml (repeatable)
    #[arg(long, value_name = "FILE")]
    known: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    artifacts: Artifacts,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Keep bugs from failing later hunts, in a file that is fit to commit
    Accept(Accept),
}

#[derive(clap::Args)]
struct Accept {
    /// As `reprolab findings` lists them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Why you can live with them
    #[arg(long, value_name = "TEXT", value_parser = not_blank)]
    reason: String,
    /// Where they are tracked
    #[arg(long, value_name = "URL", value_parser = not_blank)]
    link: String,
    /// The last day on which they are accepted, like 2027-03-31
    #[arg(long, value_name = "DATE", value_parser = day)]
    until: Option<NaiveDate>,
    /// The file to add to. Hunts read any other than the default only with --known
    #[arg(long, value_name = "FILE", default_value = accepted::USUAL_FILE)]
    file: PathBuf,
    #[command(flatten)]
    artifacts: Artifacts,
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|it| !it.is_empty()).ok_or("it is empty")
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    let day: NaiveDate = text.parse().map_err(|_| "write it as YYYY-MM-DD")?;
    (day >= Utc::now().date_naive()).then_some(day).ok_or("that day has passed")
}

pub fn main(args: Args) -> Outcome {
    if let Some(Command::Accept(args)) = args.command {
        return accept(args);
    }
    let files = args.known.into_iter().chain(accepted::usual_file());
    let known = files.map(|it| read_known(&it)).collect::<Result<Vec<_>, InputError>>()?.concat();
    let store = &args.artifacts.artifacts;
    let rows = Ledger::read(store)?.rows(&known);
    match args.json {
        true => output::json(&serde_json::json!({"findings": rows}))?,
        false if rows.is_empty() => {
            output::note(&format!("no hunt in {} has found a bug", store.display()))
        }
        false => output::print(&render(&rows)),
    }
    Ok(0)
}

fn render(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let mut notes = vec![format!("seen in {}", row.first.build)];
        notes.extend(
            (row.last.build != row.first.build).then(|| format!("last in {}", row.last.build)),
        );
        let fix = row.history.last().filter(|_| row.state == State::Fixed);
        notes.extend(fix.map(|it| format!("fixed in {}", it.sighting.build)));
        notes.extend(row.link.clone());
        let notes = style(printable_line(&notes.join("; "))).dim().to_string();
        [
            vec![
                row.state.to_string(),
                output::severity(row.severity),
                printable_line(&row.id),
                printable_line(&row.title),
            ],
            vec![String::new(), String::new(), String::new(), notes],
        ]
    };
    let header = ["state", "severity", "bug", "title, and builds"];
    let counts = [State::New, State::Back, State::Accepted, State::Fixed]
        .map(|state| format!("{} {state}", rows.iter().filter(|it| it.state == state).count()));
    format!("{}\n{}\n", table(&header, rows.iter().flat_map(cells)), counts.join(", "))
}

fn accept(args: Accept) -> Outcome {
    let ledger = Ledger::read(&args.artifacts.artifacts)?;
    let bugs: Vec<_> = args.ids.iter().map(|id| ledger.find(id)).collect::<Result<_, _>>()?;
    let Accept { reason, link, until, file, .. } = args;
    accepted::append(&file, &bugs, &Acceptance { reason, link, until })?;
    let file = printable(&file.to_string_lossy());
    output::print(&format!("accepted {} in {file}; commit that file\n", plural(bugs.len(), "bug")));
    Ok(0)
}
