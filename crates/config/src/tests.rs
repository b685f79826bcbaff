use std::path::Path;

use crate::*;

const BASE: &str = "\
name: bank
kafka: { brokers: localhost:9092 }
lake: { url: ./lake }
keys: { file: ./master.key }
sources:
  core: { topics: [core.public.accounts], format: debezium, encoding: json }
";

fn parse(text: &str) -> Result<Config, ConfigError> {
    let variables = |name: &str| match name {
        "TRICKY" => Some("a: b # {c}".to_owned()),
        "COUNT" => Some("7".to_owned()),
        _ => None,
    };
    Config::parse(text, Path::new("etc/sluicebox.yaml"), &variables)
}

#[test]
fn the_starter_is_valid_with_and_without_its_examples() {
    assert!(parse(STARTER).unwrap().tables.is_empty());
    let (head, examples) = STARTER.split_once("\ntables:").unwrap();
    let config = parse(&format!("{head}\ntables:{}", examples.replace("  # ", "  "))).unwrap();
    assert_eq!(config.tables["accounts"].expect[0].on_failure, OnFailure::Reject);
    assert_eq!(config.gold.len(), 1);
}

#[test]
fn variables_expand_as_text_wherever_a_value_stands() {
    let text =
        BASE.replace("url: ./lake", "url: ${TRICKY}").replace("name: bank", "name: \"${UNSET:-x}-1\" # ${UNSET}");
    let config = parse(&format!("{text}batch: {{ max_records: ${{COUNT}} }}")).unwrap();
    assert_eq!((config.lake.url.as_str(), config.name.as_str(), config.batch.max_records), ("a: b # {c}", "x-1", 7));
    assert_eq!(config.resolve("master.key"), Path::new("etc/master.key"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let config = parse(&format!("\u{feff}{}", BASE.replace('\n', "\r\n").replace("json", "JSON"))).unwrap();
    assert_eq!((config.name.as_str(), config.sources["core"].encoding), ("bank", Encoding::Json));
}

#[test]
fn errors_name_the_file_the_line_and_the_remedy() {
    for (addition, expected) in [
        ("memroy: 1GiB", ":7: memroy: `memroy` is not known here. Did you mean `memory`?"),
        ("memory: lots", ":7: memory: `lots` is not a size. Write it like"),
        ("memory: ${NONE}", ":7: memory: the variable NONE is not set"),
        ("batch:\n  interval: 5", ":8: batch.interval: `5` is not a length of time"),
        ("tables:\n  a:\n    mask:\n      ssn: hash", ":10: tables.a.mask.ssn: `hash` is not a mask"),
        ("tables:\n  a:\n    source: cor", ":9: tables.a.source: name one of the sources: core"),
        ("tables:\n  ../a: {}", ":8: tables.../a: names are lower-case"),
        ("tables:\n  a: { columns: { x: decimal(18,2) } }", ":8: tables.a.columns.x: `decimal(18` is not a decimal"),
        ("tables:\n  a:\n    key: [Id]\n    mask: { id: encrypt }", ":9: tables.a.key: `id` is encrypted"),
        ("tables:\n  a:\n    expect:\n      - name: x", ":10: tables.a.expect[0]: `check` is missing"),
        ("tables:\n  a: { mask: { *: token } }", ":8: not valid YAML"),
        ("name: again", ":7: not valid YAML"),
    ] {
        let error = parse(&format!("{BASE}{addition}\n")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("etc/sluicebox.yaml{expected}")), "{addition}: {error}");
    }
    assert!(parse("# nothing\n").unwrap_err().to_string().contains("holds no settings"));
}

#[test]
fn an_exact_name_beats_a_glob_and_a_masking_glob_beats_plaintext() {
    let masks = r#"{ "*": plaintext, "Card-*": "token:PAN", card_type: plaintext, SSN: token }"#;
    let config = parse(&format!("{BASE}tables:\n  a: {{ mask: {masks} }}")).unwrap();
    let mask = |column| config.tables["a"].mask.rule_for(column).map(|rule| (rule.mask.to_string(), rule.by_glob));
    assert_eq!(mask("card_number"), Some(("token:pan".into(), true)));
    assert_eq!(mask("card_type"), Some(("plaintext".into(), false)));
    assert_eq!(mask("ssn"), Some(("token:ssn".into(), false)));
    assert_eq!(mask("other"), Some(("plaintext".into(), true)));
}

#[test]
fn a_secret_comes_from_its_file_and_is_never_shown() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), "p#ss: word\r\n").unwrap();
    let text = BASE.replace("localhost:9092", "b, properties: { sasl.password: ${file:secret} }");
    let config = Config::parse(&text, &folder.path().join("sluicebox.yaml"), &|_| None).unwrap();
    assert_eq!(config.kafka.properties["sasl.password"].0, "p#ss: word");
    assert!(!format!("{config:?}{}", serde_json::to_string(&config).unwrap()).contains("p#ss"));
    assert!(
        parse(&text)
            .unwrap_err()
            .to_string()
            .contains(":2: kafka.properties.sasl.password: the file secret cannot be read")
    );
}

#[test]
fn the_example_in_the_docs_is_valid() {
    let example = include_str!("../../../docs/configuration.md").split("```").nth(1).unwrap();
    assert_eq!(parse(example.trim_start_matches("yaml")).unwrap().gold.len(), 1);
}

#[test]
fn the_published_json_schema_is_current() {
    let published = include_str!("../../../schemas/config.schema.json");
    assert!(published == Config::json_schema(), "run: sluicebox schema > schemas/config.schema.json");
}
