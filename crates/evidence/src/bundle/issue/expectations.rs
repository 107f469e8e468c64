//! What a reader must know to see that a reply is wrong.

use reprolab_core::scenario::{Check, Filter};
use reprolab_core::util::text::printable;

use crate::bundle::markdown::{block, span};
use crate::bundle::variant::BundledVariant;

/// With more scripted requests than this, the draft only names the scenario.
const MOST_SCRIPTS: usize = 3;

/// `room` is the most bytes that a quotation gets.
pub fn paragraphs(subject: &BundledVariant, room: usize) -> Vec<String> {
    let mut all =
        Vec::from_iter(subject.failed_checks().filter_map(|it| comparison(it, room / 10)));
    let scripted =
        subject.plan.requests().filter_map(|(name, it)| Some((name, it.say.as_ref()?, &it.reply)));
    let scripted = Vec::from_iter(scripted);
    if scripted.len() > MOST_SCRIPTS {
        all.push("The unusual characters in each prompt make this model write a fixed text. The scenario in the attachment has it under `say`.".into());
        return all;
    }
    for (name, say, reply) in scripted {
        let name = span(name, room / 10);
        all.push(format!(
            "The unusual characters in the prompt of {name} make this model write exactly:"
        ));
        all.push(block("text", &printable(&say.text()), room));
        if let Some(json) = reply.as_ref().and_then(|it| serde_json::to_string(&it.message()).ok())
        {
            all.extend(["So the reply should be:".into(), block("json", &json, room)]);
        }
    }
    all
}

fn comparison(check: &Check, room: usize) -> Option<String> {
    let (request, peer) = (check.request()?, check.peer()?);
    let own = check
        .filters
        .iter()
        .find_map(|it| if let Filter::Json(path) = it { Some(path) } else { None });
    let value = |path: Option<&String>, request: &str| match path {
        Some(path) => format!("{} in the reply to {}", span(path, room), span(request, room)),
        None => format!("the reply to {}", span(request, room)),
    };
    let other = value(peer.json.as_ref().or(own), peer.request.as_deref().unwrap_or(request));
    let variant = peer.variant.as_ref().map(|it| format!(" of the variant {}", span(it, room)));
    let within = check.within.map(|it| format!(", within {it}"));
    let rest = String::from_iter(variant.into_iter().chain(within));
    Some(format!("These should be equal: {}, and {other}{rest}.", value(own, request)))
}
