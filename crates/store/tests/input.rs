//! Files as people save them.

use proptest::{prelude::*, test_runner::RngSeed};
use simnuts_store::{Column, Frame, InputError, Source, Table, parse_number};

fn read(bytes: &[u8]) -> anyhow::Result<Table> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("data.csv");
    std::fs::write(&path, bytes)?;
    Table::read(&Source { path, sheet: None }, &["id", "dose"])
}

fn doses(text: &str) -> anyhow::Result<Vec<f64>> {
    read(text.as_bytes())?.column("dose")?.numbers()
}

#[test]
fn spellings_of_one_table_agree() {
    for text in [
        "id,dose\na,1.5\nb,-1200\n",
        "\u{feff}ID ; Dose (mg) \r\na;1,5\r\n;\r\nb;-1.200\r\n",
        "Trial 4, final data\r\rid\tdose\ra\t1.5\rb\t−1,200",
        "sep=|\nid|dose|\na|+15e-1|\n\n\nb|-1 200|\n",
        "id, \"dose\"\n\"a\", \"1.5\"\nid,dose\nb,\"-1,200.0\"\n",
        "id   dose\na    1.5\nb    -1200\n",
    ] {
        assert_eq!(doses(text).unwrap(), [1.5, -1200.0], "{text:?}");
    }
    let utf16: Vec<u8> = "\u{feff}id\tdose\na\t2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&utf16).unwrap().column("dose").unwrap().numbers().unwrap(), [2.0]);
}

#[test]
fn complaints_name_the_place_and_the_cause() {
    for (text, complaint) in [
        ("id,dose\na,1\n\nb,<5\n", "row 4, column `dose`: `<5` is a limit"),
        ("id,dose\na,1,5\n", "row 2 has 3 cells"),
        ("id;dose\na;1,234\n", "could have a decimal mark or a thousands separator"),
        ("id;dose\na;1,5\nb;2.5\n", "different decimal mark"),
        ("id,dose\n\"a,1\nb,2\nc,3\n", "row 2 opens a quotation mark"),
        ("id,doze\na,1\n", "did you mean `doze`?"),
        ("id,dose,dose\na,1,2\n", "two columns could be `dose`"),
        ("id,dose\na,inf\n", "`inf` is not a number"),
        ("id;dose\na;950\nb;1.200\n", "could have a decimal mark or a thousands separator"),
        ("id dose age\na 1 30\nb 40\n", "row 3 has too few cells"),
        ("id,dose\n", "no rows"),
        ("", "it is empty"),
    ] {
        let error = doses(text).unwrap_err();
        assert!(error.is::<InputError>() && error.to_string().contains(complaint), "{text:?}: {error}");
    }
}

#[test]
fn exported_text_is_never_a_formula() {
    let frame = Frame::default().with("@x", Column::texts(["=1+1", "ok"])).with("y", Column::floats([-1.0, f64::NAN]));
    let mut csv = Vec::new();
    frame.write_csv_rows(&mut csv, true).unwrap();
    assert_eq!(String::from_utf8(csv).unwrap(), "'@x,y\n'=1+1,-1\nok,\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_gives_a_table_or_an_input_error(body in "[0-9a,;.\"\t\r\n é−<e-]{0,60}") {
        match doses(&format!("id,dose\n{body}")) {
            Ok(numbers) => prop_assert!(numbers.iter().all(|number| !number.is_infinite())),
            Err(error) => prop_assert!(error.is::<InputError>(), "{error}"),
        }
    }

    #[test]
    fn both_decimal_marks_round_trip(number in -1e9..1e9_f64) {
        prop_assert_eq!(parse_number(&number.to_string(), '.'), Some(number));
        prop_assert_eq!(parse_number(&number.to_string().replace('.', ","), ','), Some(number));
    }
}
