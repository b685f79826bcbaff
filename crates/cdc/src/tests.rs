use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow::array::Array;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::{Value as Json, json};
use sluicebox_change::{Changes, Fault, Op, Position, Record, Records, type_name};
use sluicebox_config::{DecimalNotation, Encoding, Table};

use crate::{Decoded, Decoder, TableSettings};

type Message = (Option<Vec<u8>>, Option<Vec<u8>>);

fn decode(decoder: &Decoder, messages: &[Message], table: Option<&Table>) -> Decoded {
    let records: Records = (messages.iter().zip(0..))
        .map(|((key, value), offset)| Record { offset, timestamp_ms: 5, key: key.as_deref(), value: value.as_deref() })
        .collect();
    let decoded = decoder.decode(&records, &[], &|_| TableSettings { table, ..Default::default() }).unwrap();
    let rows = decoded.changes.iter().flat_map(|changes| changes.events.iter().map(|event| event.record));
    let mut seen: Vec<_> = rows.chain(decoded.unplaced.iter().map(|it| it.0)).chain(decoded.non_rows.clone()).collect();
    seen.sort();
    assert!(seen.into_iter().eq(0..messages.len() as u32), "each record is accounted for once");
    for changes in &decoded.changes {
        assert!(changes.columns.iter().all(|(_, column)| column.len() == changes.events.len()));
    }
    decoded
}

/// A column as `type: value|value`.
fn shown(changes: &Changes, name: &str) -> String {
    let column = &changes.columns.iter().find(|(own, _)| own == name).unwrap().1;
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("∅")).unwrap();
    let values: Vec<_> = (0..column.len()).map(|row| formatter.value(row).to_string()).collect();
    format!("{}: {}", type_name(column.data_type()), values.join("|"))
}

fn table(json: Json) -> Table {
    serde_json::from_value(json).unwrap()
}

fn event(op: &str, before: Json, after: Json) -> Json {
    let source = json!({"name": "core", "db": "bank", "schema": "public", "table": "T", "ts_ms": 2, "lsn": 77});
    json!({"before": before, "after": after, "source": source, "op": op, "ts_ms": 3})
}

fn keyed(value: Json) -> Message {
    (Some(br#"{"id":1}"#.to_vec()), Some(value.to_string().into_bytes()))
}

fn inserts(column: &str, values: &[Json]) -> Vec<Message> {
    values.iter().map(|value| keyed(event("c", Json::Null, json!({"id": 1, column: value})))).collect()
}

fn bare() -> Decoder {
    Decoder::new(Encoding::Json, None)
}

mod avro {
    use super::*;

    const KEY: &str = r#"{"type":"record","name":"Key","fields":[{"name":"id","type":"long"}]}"#;
    const SOURCE: &str = r#"{"type":"record","name":"Source","namespace":"io.debezium","fields":[
        {"name":"schema","type":"string"},{"name":"table","type":"string"},{"name":"lsn","type":["null","long"]}]}"#;
    const ENVELOPE: &str = r#"{"type":"record","name":"Envelope","namespace":"core","fields":[
        {"name":"before","type":["null",{"type":"record","name":"Value","fields":[
            {"name":"id","type":"long"},
            {"name":"Memo","type":["string","null"]},
            {"name":"amount","type":{"type":"bytes","connect.name":"org.apache.kafka.connect.data.Decimal",
                "connect.parameters":{"scale":"2","connect.decimal.precision":"5"}}},
            {"name":"days","type":{"type":"array","items":["null",{"type":"int","connect.name":"io.debezium.time.Date"}]}}
        ]}]},
        {"name":"after","type":["null","Value"]},
        {"name":"source","type":"io.debezium.Source"},
        {"name":"op","type":"string"}]}"#;

    fn decoder() -> Decoder {
        let decoder = Decoder::new(Encoding::Avro, None);
        decoder.add_schema(1, &[KEY.into()]);
        decoder.add_schema(2, &[SOURCE.into(), ENVELOPE.into()]);
        decoder
    }

    fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
        Avro::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// Encoded by the reference implementation.
    fn message(op: &str, id: i64, memo: &str, amount: &[u8], days: &[i32]) -> Message {
        let branch = |index, value| Avro::Union(index, Box::new(value));
        let row = record([
            ("id", id.into()),
            ("Memo", branch(0, memo.into())),
            ("amount", Avro::Bytes(amount.to_vec())),
            ("days", Avro::Array(days.iter().map(|day| branch(1, Avro::Int(*day))).collect())),
        ]);
        let mut images = [branch(0, Avro::Null), branch(1, row)];
        images.rotate_left(usize::from(op == "d"));
        let [before, after] = images;
        let source = record([("schema", "public".into()), ("table", "t".into()), ("lsn", branch(1, Avro::Long(9)))]);
        let envelope = record([("before", before), ("after", after), ("source", source), ("op", op.into())]);
        let frame = |id: u8, schema: &str, value| {
            let schema = apache_avro::Schema::parse_str(schema).unwrap();
            let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&schema).build().unwrap();
            Some([&[0, 0, 0, 0, id][..], &writer.write_value_to_vec(value).unwrap()].concat())
        };
        (
            frame(1, KEY, record([("id", id.into())])),
            frame(2, &ENVELOPE.replace("\"io.debezium.Source\"", SOURCE), envelope),
        )
    }

    #[test]
    fn changes_decode_through_a_referenced_schema() {
        let marker_days: Vec<i32> = "__debezium_unavailable_value".bytes().map(i32::from).collect();
        let delete = message("d", -1, "", &[0x7f; 9], &[]);
        let messages = [
            message("c", i64::MAX, "é", &[0xcf, 0xc7], &[0, 18_321]),
            message("u", 2, "__debezium_unavailable_value", &[1], &marker_days),
            delete.clone(),
            (delete.0, None),
        ];
        let decoded = decode(&decoder(), &messages, None);
        let [changes] = &decoded.changes[..] else { panic!("one run") };
        assert_eq!((&*changes.origin, &changes.message_key[..]), ("public.t", &["id".to_owned()][..]));
        assert_eq!(shown(changes, "id"), "bigint: 9223372036854775807|2|-1|-1");
        assert_eq!(shown(changes, "memo"), "string: é|∅||∅");
        assert_eq!(shown(changes, "amount"), "decimal(5,2): -123.45|0.01|∅|∅");
        assert_eq!(shown(changes, "days"), "array<date>: [1970-01-01, 2020-02-29]|∅|[]|∅");
        assert_eq!(changes.unavailable, [(1, 1), (1, 3)]);
        assert_eq!(changes.faults, [], "a delete's filler is never checked");
        let events: Vec<_> = changes.events.iter().map(|event| (event.op, event.position)).collect();
        assert_eq!(events[2..], [(Op::Delete, Position(9)), (Op::Tombstone, Position::NONE)]);
    }

    #[test]
    fn a_bad_record_is_rejected_alone() {
        let good = |id| message("c", id, "ok", &[1], &[1]);
        let spoil = |id, change: &dyn Fn(&mut Vec<u8>)| {
            let (key, mut value) = message("c", id, "zz", &[1], &[1]);
            change(value.as_mut().unwrap());
            (key, value)
        };
        let messages = [
            good(0),
            spoil(1, &|value| value.truncate(12)),
            spoil(2, &|value| value[4] = 99),
            spoil(3, &|value| value.iter_mut().filter(|byte| **byte == b'z').for_each(|byte| *byte = 0xff)),
            message("c", 4, "ok", &[0x7f, 0, 0], &[1]),
            message("c", 5, "ok", &[1], &[1, 2_146_033_979]),
            good(6),
        ];
        let decoded = decode(&decoder(), &messages, None);
        let changes = &decoded.changes[0];
        assert_eq!(shown(changes, "id"), "bigint: 0|1|2|3|4|5|6");
        assert!(shown(changes, "days").ends_with("|∅|[1970-01-02]"));
        let causes = ["cut short", "no schema with id 99", "`memo` (string) holds text", "`amount`", "is infinite"];
        assert_eq!(changes.faults.len(), causes.len());
        for ((row, fault), (cause, expected_row)) in changes.faults.iter().zip(causes.into_iter().zip(1..)) {
            assert!(
                *row == expected_row && matches!(fault, Fault::Reject(reason) if reason.contains(cause)),
                "{fault:?}"
            );
        }
    }

    #[test]
    fn damaged_messages_never_panic_or_disturb_their_neighbours() {
        let good = message("u", 7, "memo", &[1, 2], &[1, 2, 3]);
        survives_damage(&decoder(), &good);
    }

    #[test]
    fn schemas_that_explode_or_recurse_are_refused() {
        let mut doubling = r#"{"type":"record","name":"L0","fields":[]}"#.to_owned();
        for level in 1..30 {
            let fields = format!(r#"[{{"name":"a","type":{doubling}}},{{"name":"b","type":"L{}"}}]"#, level - 1);
            doubling = format!(r#"{{"type":"record","name":"L{level}","fields":{fields}}}"#);
        }
        let recursive = r#"{"type":"record","name":"R","fields":[{"name":"r","type":["null","R"]}]}"#.to_owned();
        for (schema, cause) in [(doubling, "100000 fields"), (recursive, "contains itself")] {
            let decoder = decoder();
            decoder.add_schema(3, &[schema]);
            let decoded = decode(&decoder, &[(None, Some(vec![0, 0, 0, 0, 3, 0]))], None);
            assert!(decoded.unplaced[0].1.contains(cause), "{}", decoded.unplaced[0].1);
        }
    }
}

fn survives_damage(decoder: &Decoder, good: &Message) {
    let mut rng = fastrand::Rng::with_seed(3);
    let expected = shown(&decode(decoder, std::slice::from_ref(good), None).changes[0], "id");
    for _ in 0..3000 {
        let mut bad = good.clone();
        let bytes = if rng.u8(..5) == 0 { &mut bad.0 } else { &mut bad.1 }.as_mut().unwrap();
        let at = rng.usize(..bytes.len());
        match rng.u8(..3) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.u8(..),
            _ => bytes.insert(at, rng.choice(*b"\0\xff\"{[,9-\\").unwrap()),
        }
        let decoded = decode(decoder, &[good.clone(), bad, good.clone()], None);
        let last = decoded.changes.iter().find(|changes| changes.events.iter().any(|event| event.record == 2)).unwrap();
        assert!(shown(last, "id").ends_with(expected.rsplit(' ').next().unwrap()));
        assert!(last.faults.iter().all(|(row, _)| last.events[*row as usize].record == 1));
    }
}

fn wrapped() -> Message {
    let logical = |field: &str, carrier: &str, name: &str| json!({"field": field, "type": carrier, "name": name});
    let mut variable = logical("n", "struct", "io.debezium.data.VariableScaleDecimal");
    variable["fields"] = json!([{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]);
    let fields = json!([
        {"field": "id", "type": "int16"},
        variable,
        logical("at", "int64", "io.debezium.time.Timestamp"),
        logical("zoned", "string", "io.debezium.time.ZonedTimestamp"),
        logical("time", "int64", "io.debezium.time.MicroTime"),
        {"field": "f", "type": "double"},
        {"field": "tags", "type": "map", "keys": {"type": "string"}, "values": {"type": "bytes"}},
    ]);
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let row = json!({
        "n": {"scale": 2, "value": "MDk="}, "id": 7, "at": -62_135_596_800_000_i64, "time": 3_723_456_789_i64,
        "zoned": "2019-12-31T23:02:03.456789Z", "f": "-Infinity", "tags": {"a": "AP8="},
    });
    keyed(json!({"schema": schema, "payload": event("c", Json::Null, row)}))
}

#[test]
fn json_with_a_schema_has_the_source_s_types() {
    let decoded = decode(&bare(), &[wrapped()], None);
    let changes = &decoded.changes[0];
    assert_eq!(shown(changes, "id"), "smallint: 7");
    assert_eq!(shown(changes, "n"), "decimal(38,18): 123.450000000000000000");
    assert_eq!(shown(changes, "at"), "timestamp_ntz: 0001-01-01T00:00:00");
    assert_eq!(shown(changes, "zoned"), "timestamp: 2019-12-31T23:02:03.456789Z");
    assert_eq!(shown(changes, "time"), "string: 01:02:03.456789");
    assert_eq!(shown(changes, "f"), "double: -inf");
    assert!(shown(changes, "tags").ends_with("{a: 00ff}"));
    let event = changes.events[0];
    assert_eq!((event.emitted_us, event.source_us, event.position), (3000, Some(2000), Position(77)));
}

#[test]
fn damaged_json_never_panics_or_disturbs_its_neighbours() {
    survives_damage(&bare(), &wrapped());
    survives_damage(&bare(), &inserts("x", &[json!({"a": [1.5, "\n"]})])[0]);
}

#[test]
fn escapes_in_json_text_are_undone() {
    let decoded = decode(&bare(), &inserts("a", &[json!("say \"é\"\\\n")]), None);
    assert_eq!(shown(&decoded.changes[0], "a"), "string: say \"é\"\\\n");
}

#[test]
fn untyped_json_loses_no_digit() {
    let text =
        r#"{"op":"c","source":{"db":"d","table":"t"},"after":{"id":1,"a":0.1000000000000000000000000001,"b":null}}"#;
    let decoded = decode(&bare(), &[(None, Some(text.into()))], None);
    assert_eq!(shown(&decoded.changes[0], "a"), "string: 0.1000000000000000000000000001");
    assert_eq!(shown(&decoded.changes[0], "b"), "null: ∅");
    let decoded = decode(&bare(), &inserts("a", &[Json::Null, json!(5), json!(5.25)]), None);
    assert_eq!(shown(&decoded.changes[0], "a"), "bigint: ∅|5|∅");
    assert!(matches!(decoded.changes[0].faults[..], [(2, Fault::Hold(_))]));
}

#[test]
fn digits_that_could_be_base64_are_never_guessed() {
    let declared = table(json!({"columns": {"a": "decimal(9,2)"}}));
    let read =
        |decoder: &Decoder, values: &[Json]| decode(decoder, &inserts("a", values), Some(&declared)).changes.remove(0);
    assert!(matches!(read(&bare(), &[json!("1234")]).faults[..], [(0, Fault::Hold(_))]));
    assert_eq!(
        shown(&read(&bare(), &[json!("MDk="), json!("12.50"), json!("1234")]), "a"),
        "decimal(9,2): 123.45|∅|-26588.24"
    );
    let text = read(&bare(), &[json!("-0.5"), json!("1234"), json!("null"), json!(7)]);
    assert_eq!(shown(&text, "a"), "decimal(9,2): -0.50|1234.00|∅|7.00");
    let told = Decoder::new(Encoding::Json, Some(DecimalNotation::Text));
    assert_eq!(shown(&read(&told, &[json!("1234")]), "a"), "decimal(9,2): 1234.00");
}

#[test]
fn a_count_of_unknown_unit_is_never_guessed() {
    let read = |declared: &str, count: i64| {
        let declared = table(json!({"columns": {"a": declared}}));
        decode(&bare(), &inserts("a", &[json!(count)]), Some(&declared)).changes.remove(0)
    };
    assert!(matches!(read("timestamp_ntz", 1_577_840_523_456).faults[..], [(0, Fault::Hold(_))]));
    assert_eq!(shown(&read("timestamp_ntz(3)", 1_577_840_523_456), "a"), "timestamp_ntz: 2020-01-01T01:02:03.456");
    assert_eq!(shown(&read("timestamp_ntz", 1_577_840_523_456_789), "a"), "timestamp_ntz: 2020-01-01T01:02:03.456789");
}

#[test]
fn a_configured_key_that_debezium_does_not_track_is_guarded() {
    let messages = [
        keyed(event("u", json!({"id": 1, "no": "a"}), json!({"id": 1, "no": "a"}))),
        keyed(event("u", json!({"id": 1, "no": "a"}), json!({"id": 1, "no": "b"}))),
        keyed(event("d", json!({"id": 1, "no": ""}), Json::Null)),
        keyed(event("d", json!({"id": 1, "no": "b"}), Json::Null)),
    ];
    let decoded = decode(&bare(), &messages, Some(&table(json!({"key": ["no"]}))));
    assert!(matches!(decoded.changes[0].faults[..], [(1, Fault::Reject(_)), (2, Fault::Reject(_))]));
}

#[test]
fn notices_are_counted_and_a_lone_tombstone_finds_its_table() {
    let notices = [json!({"ts_ms": 1}), json!({"status": "END", "data_collections": null}), json!({"op": "m"})];
    let decoded = decode(&bare(), &notices.map(keyed), None);
    assert_eq!((decoded.non_rows.len(), decoded.any_readable), (3, true));

    let records: Records =
        [Record { offset: 0, timestamp_ms: 1, key: Some(br#"{"id":4}"#), value: None }].into_iter().collect();
    let tables: [Arc<str>; 2] = ["public.a".into(), "public.b".into()];
    let placed = |tables: &[Arc<str>]| bare().decode(&records, tables, &|_| TableSettings::default()).unwrap().changes;
    assert_eq!(shown(&placed(&tables[..1])[0], "id"), "bigint: 4");
    assert!(placed(&tables).is_empty(), "with two tables it could delete from the wrong one");
}
