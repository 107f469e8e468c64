//! No key leaves in a bundle, wherever the scenario spells it.

use std::io::Read;

use super::bundle;
use crate::support::Project;

#[test]
fn a_key_is_removed_wherever_it_stands() {
    let project = Project::new();
    project.write("keys.txt", "# one for each line\r\nMadeUp01x\r\nMadeUp02x\r\n");
    project.write("body.json", r#"{"apiKey": "MadeUp03x"}"#);
    project.write("probe.sh", "export SERVICE_TOKEN='MadeUp04xLonger'\n");
    let scenario = r#"
env: {HUB_TOKEN: MadeUp05x, DB_PASS: MadeUp06x, SIGNING_KEY: MadeUp07x, PAD_TOKEN: Harmless1}
steps:
  - send:
      query: {path: "/echo?a=1&api_key=MadeUp08x", body: {api_key: MadeUp09x, key: Harmless2}}
      file: {path: /echo, body_file: body.json, headers: {X-Subscription-Key: MadeUp10x, Cookie: id=MadeUp11x}}
  - exec: [echo, --api-key, MadeUp12x, "MadeUp13x,MadeUp14x", -hft, MadeUp15x, --hf-token=MadeUp16x]
  - exec: [echo, -H, "X-Api-Key: MadeUp17x", -u, "me:MadeUp18x", --api-key-file, "{{ here }}/keys.txt"]
  - exec: [sh, -c, "API_KEY=MadeUp19x true --api-key 'MadeUp20x'; echo -H 'Authorization: Basic MadeUp21x'"]
  - exec: [sh, "{{ here }}/probe.sh", --override-kv, tokenizer.add_bos_token=Harmless3]
  - exec: ["false"]"#;
    project.run(scenario).fails(&["exec-ok"]);
    bundle(&project, &[]).exits(0).says("keys.txt had private text");
    let mut zip =
        zip::ZipArchive::new(std::fs::File::open(project.path("b.zip")).unwrap()).unwrap();
    let mut all = Vec::new();
    for index in 0..zip.len() {
        zip.by_index(index).unwrap().read_to_end(&mut all).unwrap();
    }
    let all = String::from_utf8_lossy(&all);
    let leaked: Vec<&str> = all.match_indices("MadeUp").map(|(at, _)| &all[at..at + 9]).collect();
    assert_eq!(leaked, [""; 0]);
    assert!(["Harmless1", "Harmless2", "Harmless3"].iter().all(|word| all.contains(word)));
}
