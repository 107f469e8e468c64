//! `reprolab report`. Each format is read back by a real parser: Chromium, cmark-gfm and expat.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, Ran, lacks, python, succeeds};

/// Markup of every format, and characters that terminals and XML choke on.
const MARKUP: &str = "</pre></title></style><script>alert(1)</script><img src=x onerror=alert(2)> \
    \"'&amp; ]]> {% raw %} | ``` [link](javascript:alert(3)) \u{1b}[2J\u{1}\u{202e}\u{ffff}\n```\n# forged";

/// `plain` passes. In `broken`, a long prefill overlaps a schema request whose reply is prose.
const OVERLAP: &str = "
about: A long prefill overlaps a schema request.
links: [https://example.com/issues/1]
vars: {say: '{}', log: all is well}
variants:
  plain: {}
  broken: {vars: {say: Certainly, log: the grammar was dropped}, expect: {fails: [schema-valid]}}
steps:
  - name: mixed
    send:
      long: {prompt: hi, stream: true, body: {delay: 1, pace: 0.5, say: a b c}}
      short:
        prompt: hi
        schema: {type: object}
        stream: true
        after: {first_token: long}
        body: {say: '{{ say }}', log: '{{ log }}'}
";

/// Loads the page in a wide frame and a narrow one, and prints what `look` returns for each.
const HARNESS: &str = r#"<!doctype html>
<iframe src="report.html" width="1200" height="800"></iframe>
<iframe src="report.html" width="360" height="800"></iframe>
<script>
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const texts = selector => all(selector).map(element => element.textContent.trim());
    const box = element => element.getBoundingClientRect();
    const open = all(".variant").map(section => section.open);
    all("details").forEach(fold => fold.open = true);
    return {
      open,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      fetched: contentWindow.performance.getEntriesByType("resource").length,
      active: all("script, img, iframe, link, object, form, [onerror], [src]").length,
      deadLinks: all("a[href^='#']").filter(link => !page.querySelector(link.hash)).length,
      ...(LOOK),
    };
  });
  document.body.textContent = "SEEN " + encodeURIComponent(JSON.stringify(seen)) + " ";
};
</script>"#;

fn lacks_chromium() -> bool {
    lacks("Chromium (`just setup`)", succeeds("chromium", &["--version"]))
}

/// What `look`, a JavaScript object, holds in a wide window and in a narrow one. In both, the page
/// must fit the window with everything unfolded, and hold nothing that runs or fetches.
fn in_browser(project: &Project, look: &str) -> [Value; 2] {
    project.reprolab(&["report", "latest", "-o", "report.html"]).exits(0);
    let harness = project.write("harness.html", HARNESS.replace("LOOK", look));
    let ran: Ran = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--dump-dom"])
        // Its sandbox refuses root, as which CI runs.
        .args(["--no-sandbox", "--allow-file-access-from-files"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", project.path("profile").display()))
        .arg(format!("file://{}", harness.display()))
        .output()
        .unwrap()
        .into();
    let encoded = ran.stdout.split("<body>SEEN ").nth(1).and_then(|rest| rest.split(' ').next());
    let mut pieces = encoded.unwrap_or_else(|| panic!("{ran}")).split('%');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    let seen: [Value; 2] = serde_json::from_slice(&bytes).unwrap();
    for (window, key) in seen
        .iter()
        .flat_map(|window| ["overflow", "fetched", "active", "deadLinks"].map(|key| (window, key)))
    {
        assert_eq!(window[key], 0, "{key} in {window}");
    }
    seen
}

fn page(project: &Project, run: &str) -> String {
    project.reprolab(&["report", run, "-o", "-"]).exits(0).stdout.clone()
}

/// Each test case as [class, name, the tag of its failure or null, all its text].
fn junit_cases(project: &Project, file: &str) -> Value {
    let script = "
import json, sys, xml.etree.ElementTree as tree
def tag(case):
    return next((part.tag for part in case if part.tag in ('failure', 'error', 'skipped')), None)
cases = tree.parse(sys.argv[1]).iter('testcase')
print(json.dumps([[c.get('classname'), c.get('name'), tag(c), ''.join(c.itertext())] for c in cases]))";
    let output = Command::new(python()).args(["-c", script]).arg(project.path(file)).output();
    Ran::from(output.unwrap()).exits(0).json()
}

/// Puts `MARKUP` in a reply, a log, a probe's output, a variable, a flag, a description and a link.
fn run_with_markup(project: &Project) {
    let yaml =
        json!(MARKUP).to_string().replace('\u{202e}', r"\u202e").replace('\u{ffff}', r"\uffff");
    project.write("markup.txt", MARKUP);
    let scenario = r#"
about: MARKUP
links: ["javascript:alert(4)", 'https://example.com/"onmouseover="alert(5)']
vars: {say: fine}
variants:
  plain: {}
  odd: {about: MARKUP, vars: {say: MARKUP}, env: {ODD: MARKUP}, matrix: {cell: ['<b>`|\|*x*']}}
steps:
  - send: {a: {prompt: hi, body: {say: '{{ say }}', log: '{{ say }}'}}}
  - {variants: [odd], exec: [sh, -c, 'cat "$0" >&2; exit 1', '{{ here }}/markup.txt']}
checks:
  reply: {request: a, equals: fine}
  quiet: {log: script>, equals: 0}
"#;
    project.run(&scenario.replace("MARKUP", &yaml)).verdicts(&["clean", "regressed"]);
}

#[test]
fn the_page_shows_verdicts_evidence_overlap_and_diff_wide_and_narrow() {
    if lacks_chromium() {
        return;
    }
    let project = Project::new();
    project.run(OVERLAP).verdicts(&["clean", "reproduced"]);
    let look = r##"{
      verdicts: texts(".grid .badge"),
      failedCells: all(".grid td.expected span").map(cell => [cell.dataset.check, cell.textContent]),
      evidence: texts(".evidence"),
      log: texts(".failure .log .text"),
      requests: texts("#variant-1 .request .name"),
      marked: texts(".request.failed .name"),
      bars: all("#variant-1 .track i").map(bar => [box(bar).left, box(bar).right]),
      newLines: texts(".diff > .listing .added .text"),
      gridFits: all(".scroll").every(grid => grid.scrollWidth <= grid.clientWidth),
    }"##;
    for seen in in_browser(&project, look) {
        assert_eq!(seen["verdicts"], json!(["clean", "reproduced"]));
        assert_eq!(seen["open"], json!([false, true]));
        assert_eq!(seen["failedCells"], json!([["schema-valid", "✗ 1/1"]]));
        assert!(seen["evidence"][0].as_str().unwrap().contains("Certainly"), "{seen}");
        for line in ["the grammar was dropped", "the failure was seen here"] {
            assert!(seen["log"].as_array().unwrap().contains(&line.into()), "{seen}");
        }
        assert_eq!(seen["requests"], json!(["long", "short"]));
        assert_eq!(seen["marked"], json!(["short"]));
        assert_eq!(seen["newLines"], json!(["the grammar was dropped"]));
        assert_eq!(seen["gridFits"], true);

        // `short` was sent at the first token of `long`, so its bar begins past that prefill.
        let edge = |bar: usize, side: usize| seen["bars"][bar][side].as_f64().unwrap();
        assert!(edge(0, 1) > edge(0, 0) + 2.0 && (edge(0, 1) - edge(1, 0)).abs() < 1.0, "{seen}");
        assert!(edge(2, 0) >= edge(1, 0), "{seen}");
    }
}

#[test]
fn markup_stays_text_in_the_browser() {
    if lacks_chromium() {
        return;
    }
    let project = Project::new();
    run_with_markup(&project);
    let look = r#"{
      links: all("a:not([href^='#'])").map(link => [link.protocol, link.attributes.length]),
      names: texts(".grid tbody th"),
      places: [".about", ".evidence", ".log .text", ".request dd", ".diff .text", ".fold .facts dd"]
        .map(place => texts(place).some(text => text.includes("<script>alert(1)<\/script><img src=x"))),
      hasControls: /[\x01\x1b\u202e]/.test(page.body.textContent),
    }"#;
    for seen in in_browser(&project, look) {
        assert_eq!(seen["links"], json!([["https:", 2]]));
        assert_eq!(seen["names"], json!(["plain", r"odd[cell=<b>`|\|*x*]"]));
        assert_eq!(seen["places"], json!([true, true, true, true, true, true]));
        assert_eq!(seen["hasControls"], false);
    }
}

#[test]
fn markup_stays_text_in_markdown() {
    if lacks("cmark-gfm (`just setup`)", succeeds("cmark-gfm", &["--version"])) {
        return;
    }
    let project = Project::new();
    run_with_markup(&project);
    project.reprolab(&["report", "latest", "-o", "summary.md"]).exits(0);
    let mut cmark = Command::new("cmark-gfm");
    cmark.args(["--unsafe", "-e", "table", "-e", "autolink"]).arg(project.path("summary.md"));
    let rendered = Ran::from(cmark.output().unwrap());
    rendered
        .says("1 of 2 variants as expected (1 clean, 1 regressed)")
        .says(r"<td><code>odd[cell=&lt;b&gt;`|\|*x*]</code></td>")
        .says("&lt;script&gt;alert(1)&lt;/script&gt;")
        .says("# forged");
    let tags = rendered.stdout.split('<').skip(1);
    let known = "h2 h3 table thead tbody tr th td code strong pre";
    for tag in tags.map(|rest| rest.trim_start_matches('/').split(['>', ' ']).next().unwrap()) {
        assert!(known.split(' ').any(|known| known == tag), "<{tag}> in {rendered}");
    }
    assert_eq!(rendered.stdout.matches("<td>").count(), 12);
    assert!(!project.read("summary.md").contains(['\u{1b}', '\u{1}', '\u{202e}']));
}

#[test]
fn markup_stays_text_in_junit() {
    let project = Project::new();
    run_with_markup(&project);
    project.reprolab(&["report", "latest", "-o", "junit.xml"]).exits(0);
    let cases = junit_cases(&project, "junit.xml");
    assert_eq!(cases[1][1], r"odd[cell=<b>`|\|*x*]");
    let text = cases[1][3].as_str().unwrap();
    for piece in ["<script>alert(1)</script>", "&amp; ]]>", r"\u{1b}[2J\u{1}\u{202e}\u{ffff}"] {
        assert!(text.contains(piece), "no {piece} in {text}");
    }
}

#[test]
fn junit_is_no_kinder_than_the_verdicts() {
    let project = Project::new();
    project.write("labs/absent.yaml", "api: openai\nserve: [no-such-server]\n");
    project.write("labs/gaudi.yaml", "api: openai\nserve: [no-such-server]\nneeds: [gaudi]\n");
    let scenario = "
lab: scripted
vars: {body: {}}
variants:
  clean: {}
  reproduced: {vars: {body: {fault: http-500}}, expect: {fails: [status-ok]}}
  regressed: {vars: {body: {fault: http-500}}}
  not-reproduced: {expect: {fails: [survives]}}
  other-failure: {vars: {body: {fault: http-500}}, expect: {fails: [survives]}}
  error: {lab: absent}
  skipped: {lab: gaudi}
steps: [{send: {a: {prompt: hi, body: '{{ body }}'}}}]";
    let run = project.run_with(scenario, &["--junit", "out/run.xml"]).exits(1).run_dir();
    let cases = junit_cases(&project, "out/run.xml");
    let tags: Vec<_> = cases.as_array().unwrap().iter().map(|case| case[2].as_str()).collect();
    let (failure, error) = (Some("failure"), Some("error"));
    assert_eq!(tags, [None, None, failure, failure, failure, error, Some("skipped")]);
    assert!(cases[2][3].as_str().unwrap().contains("scripted refusal"), "{cases}");

    project.reprolab(&["judge", "latest", "--junit", "judge.xml"]).exits(1);
    project.reprolab(&["report", "latest", "--junit", "report.xml"]).exits(0);
    assert_eq!(project.read("judge.xml"), project.read("out/run.xml"));
    assert_eq!(project.read("report.xml"), project.read("out/run.xml"));
    assert!(project.read(format!("{run}/report.html")).contains("no-such-server"));

    fs::remove_file(project.path(&format!("{run}/s/clean/seal.json"))).unwrap();
    project.reprolab(&["judge", "latest", "--junit", "judge.xml"]);
    assert_eq!(junit_cases(&project, "judge.xml")[0][2], "error");
}

#[test]
fn charts_keep_a_short_peak_and_draw_only_limits_that_held() {
    let project = Project::new();
    let run = project.run("steps: [{exec: ['true']}]").run_dir();
    let edit = |file: &str, change: &dyn Fn(String) -> String| {
        let file = format!("{run}/s/{file}");
        project.write(&file, change(project.read(&file)));
    };
    // Half a core and 100 MiB for an hour and a half, but for one sample.
    let sample = |n: u64| {
        let memory = if n == 31_337 { 800 << 20 } else { 100u64 << 20 };
        json!({"at": n * 100_000, "memory": memory, "cpu": n * 50_000}).to_string() + "\n"
    };
    edit("default/samples.jsonl", &|_| (0..54_000).map(sample).collect());
    edit("scenario.json", &|text| {
        let mut scenario: Value = serde_json::from_str(&text).unwrap();
        scenario["variants"][0]["limits"] =
            json!({"memory_high": "900M", "memory_max": "1600M", "cpu_quota": "200%"});
        scenario.to_string()
    });
    edit("default/journal.jsonl", &|text| {
        text.replace(r#""unenforced":{}"#, r#""unenforced":{"memory_high":"cgroup v1"}"#)
    });
    let page = page(&project, "latest");
    for text in [
        "peak 800.00 MiB; memory_high 900M was not enforced",
        r#"style="bottom:80.0%"><span>memory_max 1600M"#,
        // The peak, at half the limit's height.
        ",60 ",
        "mean 50%, peak 50% of one core",
        "<span>cpu_quota 200%",
    ] {
        assert!(page.contains(text), "no {text} in {page}");
    }
    assert!(!page.contains("<span>memory_high") && page.len() < 60_000);
}

#[test]
fn a_huge_record_makes_a_small_page_that_keeps_the_failure() {
    let project = Project::new();
    let scenario = "
variants: {lines: {args: [--flood, lines]}, one-line: {args: [--flood, one-line]}}
steps: [{send: {many: {prompt: hi, count: 150, concurrency: 4, body: {fault: http-500, since: 150}}}}]
checks: {dry: {log: end of the flood, equals: 0}}";
    project.run(scenario).verdicts(&["regressed", "regressed"]);
    let page = page(&project, "latest");
    assert!(page.len() < 200_000, "{} bytes", page.len());
    assert_eq!(page.matches(r#"<details class="request failed">"#).count(), 2);
    assert!(page.contains("and 118 more requests in this round"));
    assert!(page.contains(r#"<div class="line hit"><span class="number">200002</span>"#));
}

#[test]
fn a_summary_of_many_variants_fits_a_comment_and_keeps_the_surprise() {
    let project = Project::new();
    project.write("labs/gaudi.yaml", "api: openai\nserve: [no-such-server]\nneeds: [gaudi]\n");
    let cells = json!((0..300).map(|n| format!("{n:0>90}")).collect::<Vec<_>>());
    let variants = format!("{{many: {{lab: gaudi, matrix: {{n: {cells}}}}}, last: {{}}}}");
    project.run(&format!("variants: {variants}\nsteps: [{{exec: ['false']}}]")).exits(1);
    let ran = project.reprolab(&["report", "latest", "--format", "markdown"]);
    ran.says("| `last` | **regressed** |")
        .says("exec-ok failed in 1/1")
        .says("left out for length");
    assert!(ran.stdout.len() < 65_536);
}

#[test]
fn an_unfinished_run_shows_what_it_has() {
    let project = Project::new();
    let steps = "steps: [{send: {asked: {prompt: hi}}}]";
    let run = project.run(&format!("variants: {{cut: {{}}, unbegun: {{}}}}\n{steps}")).run_dir();
    let journal = format!("{run}/s/cut/journal.jsonl");
    let text = project.read(&journal);
    project.write(&journal, &text[..text.rfind(r#"{"round":{"id""#).unwrap() + 12]);
    fs::remove_file(project.path(&format!("{run}/s/cut/seal.json"))).unwrap();
    fs::remove_dir_all(project.path(&format!("{run}/s/unbegun"))).unwrap();

    let page = page(&project, "latest");
    for text in ["2 inconclusive", "the round that was cut short", "Hello from the script."] {
        assert!(page.contains(text), "no {text} in {page}");
    }
    project.reprolab(&["report", "latest", "--format", "md"]).exits(0).says("0 of 2 variants");
    project.reprolab(&["report", "latest", "--format", "junit"]).exits(0).says(r#"errors="2""#);
}

#[test]
fn a_record_gives_the_same_page_wherever_it_lies() {
    let project = Project::new();
    let run = project.run(OVERLAP).run_dir();
    let first = page(&project, &run);
    fs::rename(project.path(&run), project.path("moved")).unwrap();
    fs::remove_dir_all(project.path("labs")).unwrap();
    assert!(first.starts_with("<!doctype html>") && first.contains("Compared with plain"));
    assert_eq!(first, page(&project, "moved"));
}

#[test]
fn says_where_it_wrote_and_why_it_could_not() {
    let project = Project::new();
    project.reprolab(&["report", "latest"]).exits(2).says("there is no run");
    let run = project.run("steps: [{exec: ['true']}]").run_dir();
    assert_eq!(
        project.reprolab(&["report", "latest"]).exits(0).stdout,
        format!("{run}/report.html\n")
    );
    project.reprolab(&["judge", "latest"]).exits(0);
    project.reprolab(&["report", "latest", "-o", "s.yaml/x"]).exits(2).says("can't write s.yaml/x");
}
