//! A `multipart/form-data` body as its fields, so that a key among them can become a secret.

use std::sync::LazyLock;

use regex::bytes::Regex;
use reprolab_core::scenario::template::escape;

use super::request::{Content, Field};

/// None if the body is no such form, or has more than a scenario's `form` can say.
pub fn fields(content_type: &str, body: &[u8]) -> Option<Vec<(String, Field)>> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        let disposition = r#"content-disposition: *form-data; *name="?(?<name>[^";\r]+)"?"#;
        let file = r#"(?:; *filename="?(?<file>[^";\r]*)"?)?(?:;[^\r]*)?"#;
        let other = r"(?:content-type: *(?<type>[^\r]+)|content-[\w-]+:[^\r]*)";
        Regex::new(&format!(r"(?i)^(?:\r\n(?:{disposition}{file}|{other}))+\r\n\r\n"))
            .expect("valid")
    });
    let (_, boundary) =
        content_type.strip_prefix("multipart/form-data")?.split_once("boundary=")?;
    let boundary = boundary.split(';').next()?.trim_matches('"');
    let between = Regex::new(&format!(r"(?:^|\r\n)--{}", regex::escape(boundary))).ok()?;
    let parts: Vec<&[u8]> = between.split(body).collect();
    let [_, parts @ .., [b'-', b'-', ..]] = &parts[..] else { return None };
    let field = |part: &&[u8]| {
        let head = HEAD.captures(part)?;
        let text = |group| Some(escape(std::str::from_utf8(head.name(group)?.as_bytes()).ok()?));
        let content = &part[head[0].len()..];
        let field = match text("file") {
            Some(name) => Field::File {
                name,
                media_type: text("type"),
                content: Some(Content(content.into())),
            },
            None => Field::Text(escape(std::str::from_utf8(content).ok()?)),
        };
        Some((text("name")?, field))
    };
    parts.iter().map(field).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}
