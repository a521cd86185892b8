//! What a file says about its cells is believed, and a fit says how it read them.

use std::{fs::File, sync::Arc};

use arrow_array::{types::*, *};
use arrow_schema::{Field, Schema};
use itertools::Itertools;
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use proptest::{prelude::*, test_runner::RngSeed};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use simnuts::{Random, models::draw, rand::SeedableRng};

use crate::support::{Scratch, assert_mean, number, only};

const FIT: &str = "simnuts fit regression --out fit --overwrite";

fn write_parquet(scratch: &Scratch, columns: Vec<(&str, ArrayRef)>, properties: WriterProperties) {
    let fields = columns.iter().map(|(name, array)| Field::new(*name, array.data_type().clone(), true)).collect_vec();
    let batch =
        RecordBatch::try_new(Arc::new(Schema::new(fields)), columns.into_iter().map(|c| c.1).collect()).unwrap();
    let file = File::create(scratch.path("data.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

#[test]
fn parquet_factors_keep_their_levels_and_their_order() {
    let scratch = Scratch::with_faults();
    let ended = scratch.run(&format!("{FIT} factors.parquet --formula 'y ~ arm + x + site'"));
    assert!(ended.err.contains("`arm` is a category: the reference level is `placebo`"), "{}", ended.err);
    for (name, least_squares) in [("arm[drug]", 2.06), ("site[2]", 3.09), ("site[3]", 0.19)] {
        assert_mean(&scratch.estimates("fit"), name, least_squares, 0.008);
    }
    let ended = scratch.run(&format!("{FIT} factors.parquet --formula 'y ~ region'"));
    assert!(ended.err.contains("120 rows") && ended.out.contains("region[NA]"), "{ended:?}");
    let ended = scratch.run(&format!("{FIT} factors.parquet --formula 'pain ~ arm' --family ordinal"));
    assert!(ended.err.contains("from low to high: none, mild, severe"), "{}", ended.err);
    scratch.refuses(&format!("{FIT} factors.parquet --formula 'arm ~ x' --family ordinal"), "--levels");
}

#[test]
fn parquet_times_are_numbers_in_a_stated_unit_and_other_types_are_read_or_named() {
    let scratch = Scratch::new();
    let days = || (0..40_i64).map(|k| 18_000 + 3 * k);
    let zoned = TimestampMicrosecondArray::from_iter_values(days().map(|day| day * 86_400_000_000));
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(days().map(|_| Some([Some(1)])));
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("y", Arc::new(Float64Array::from_iter_values(days().map(|day| 0.5 * day as f64 + (day % 7) as f64 / 100.0)))),
        ("date", Arc::new(Date32Array::from_iter_values(days().map(|day| day as i32)))),
        ("stamp", Arc::new(zoned.with_timezone("Europe/Paris"))),
        ("wait", Arc::new(DurationMillisecondArray::from_iter_values(days().map(|day| day * 1000)))),
        ("clock", Arc::new(Time32SecondArray::from_iter_values(days().map(|day| day as i32)))),
        ("bytes", Arc::new(BinaryArray::from_iter_values(days().map(|day| ["old", "né"][day as usize % 2])))),
        ("big", Arc::new(Int64Array::from_iter_values(days().map(|day| (1 << 60) + day % 2)))),
        ("list", Arc::new(lists)),
    ];
    write_parquet(
        &scratch,
        columns,
        WriterProperties::builder().set_compression(Compression::BROTLI(Default::default())).build(),
    );
    for (name, unit) in
        [("date", "days since 1970"), ("stamp", "days since 1970"), ("wait", "seconds"), ("clock", "seconds")]
    {
        let ended = scratch.run(&format!("{FIT} data.parquet --formula 'y ~ {name}'"));
        assert!(ended.err.contains(&format!("`{name}` was read as {unit}")), "{}", ended.err);
        assert_mean(&scratch.estimates("fit"), name, 0.5, 1e-3);
    }
    let ended = scratch.run(&format!("{FIT} data.parquet --formula 'y ~ bytes'"));
    assert!(ended.err.contains("the reference level is `né`, beside `old`"), "{}", ended.err);
    assert!(
        scratch
            .run(&format!("{FIT} data.parquet --formula 'y ~ factor(big)'"))
            .out
            .contains("big[1152921504606846977]")
    );
    scratch.refuses(&format!("{FIT} data.parquet --formula 'y ~ list'"), "the column `list` holds lists");
    scratch.refuses(&format!("mkdir parts.parquet && {FIT} parts.parquet --formula 'y ~ x'"), "it is a folder");
}

#[test]
fn a_factor_keeps_its_order_across_row_groups() {
    let scratch = Scratch::new();
    let keys = Int8Array::from_iter_values((0..30).map(|k| k % 3));
    let arm = DictionaryArray::new(keys, Arc::new(StringArray::from(vec!["placebo", "low", "high"])));
    let y = Float64Array::from_iter_values((0..30).map(|k| f64::from(k * k % 7)));
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(9)).build();
    write_parquet(&scratch, vec![("y", Arc::new(y)), ("arm", Arc::new(arm))], properties);
    let ended = scratch.run(&format!("{FIT} data.parquet --formula 'y ~ arm'"));
    assert!(ended.err.contains("the reference level is `placebo`, beside `low`, `high`"), "{}", ended.err);
}

#[test]
fn a_workbooks_dates_errors_and_hidden_sheets_are_not_data() {
    let scratch = Scratch::with_faults();
    scratch.refuses(
        &format!("{FIT} date-cell.xlsx --formula 'y ~ arm + x'"),
        "(cell A79): `2024-05-01` is a date, not a number",
    );
    scratch.refuses(
        &format!("{FIT} error-cell.xlsx --formula 'y ~ arm + x'"),
        "(cell C71): `#REF!` is a spreadsheet's error",
    );
    scratch.refuses(
        &format!("{FIT} hidden-sheet.xlsx --formula 'y ~ arm + sex'"),
        "sheet `data`: there is no column `sex`",
    );
    assert!(scratch.run(&format!("{FIT} hidden-sheet.xlsx --formula 'y ~ arm'")).err.contains("Read the sheet `data`"));
    assert!(
        scratch.run(&format!("{FIT} hidden-sheet.xlsx --formula 'y ~ sex' --sheet old")).err.contains("sheet `old`")
    );
}

#[test]
fn text_that_would_be_misread_is_refused_by_row() {
    let scratch = Scratch::with_faults();
    scratch.refuses(&format!("{FIT} extra-cell.csv --formula 'y ~ arm + x + z'"), "row 7 has 6 cells");
    let (shifted, trial) = (scratch.read("extra-cell.csv"), scratch.read("trial.csv"));
    let dated = trial
        .lines()
        .enumerate()
        .map(|(k, line)| format!("{line},{}\n", if k == 0 { "when".into() } else { format!("{}/3/2021", k % 9 + 1) }));
    for (text, terms, cause) in [
        (shifted.replace("drug,0,446,", "drug,"), "x", "row 7 has 4 cells"),
        (trial.replacen("drug", "#DIV/0!", 1), "arm", "row 3, column `arm`: `#DIV/0!` is a spreadsheet's error"),
        (trial.replacen("0.822", "2024-05-01", 1), "x", "row 3, column `x`: `2024-05-01` is a date"),
        (dated.collect(), "when", "could be read in two ways"),
    ] {
        scratch.write("data.csv", text);
        scratch.refuses(&format!("{FIT} data.csv --formula 'y ~ {terms}'"), cause);
    }
}

#[test]
fn gzip_a_row_of_units_and_brackets_for_minus_give_the_clean_result() {
    let scratch = Scratch::with_faults();
    let trial = scratch.read("trial.csv");
    scratch.write("units.csv", trial.replacen('\n', "\nmg/dL,10^9/L,,,,kg\n", 1));
    let bracket = |cell: &str| cell.strip_prefix('-').map_or(cell.into(), |size| format!("({size})"));
    scratch.write("brackets.csv", trial.lines().map(|line| line.split(',').map(bracket).join(",")).join("\n"));
    let fit = |file: &str| scratch.run(&format!("{FIT} {file} --formula 'y ~ arm + x + z'"));
    for file in ["trial.csv.gz", "units.csv", "brackets.csv"] {
        assert_eq!(fit(file).out, fit("trial.csv").out, "{file}");
    }
    assert!(fit("units.csv").err.contains("Row 2 gives units"));
}

#[test]
fn genotypes_stay_apart_and_merged_spellings_and_dropped_rows_are_reported() {
    let scratch = Scratch::with_faults();
    let ended = scratch.run(&format!("{FIT} genotypes.csv --formula 'y ~ gene' --reference gene=aa"));
    assert!(ended.err.contains("the reference level is `aa`, beside `AA`, `Aa`, `unknown`"), "{}", ended.err);

    let text =
        scratch.read("trial.csv").replace(",m,", ",Male,").replacen("Male", "male", 9).replace(",f,", ",Female,");
    scratch.write("data.csv", text + "NA,1,drug,Male,1,2\n,1,drug,,1,2\n1,1,drug,Male,1,\n");
    let ended = scratch.run(&format!("{FIT} data.csv --formula 'y ~ x + sex + z'"));
    for remark in [
        "In `sex`, merged the spellings `male` as `Male`",
        "Dropped 3 rows with missing values: 1 in `y`, 2 in `x`, 1 in `sex`.",
    ] {
        assert!(ended.err.contains(remark) && scratch.read("fit/report.html").contains(remark), "{}", ended.err);
    }
    assert!(scratch.run(&format!("{FIT} data.csv --formula 'y ~ sex' --exact-labels sex")).out.contains("sex[male]"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

    #[test]
    fn a_table_gives_the_same_fit_from_csv_xlsx_and_parquet(
        seed: u64,
        labels in proptest::collection::btree_set("[a-zé]{1,5}[ ,-][a-z]{2,4}", 2..5),
        family in "gaussian|student|logistic|ordinal",
        magnitude in -6..7,
    ) {
        const ROWS: usize = 60;
        let (scratch, mut rng, labels) = (Scratch::new(), Random::seed_from_u64(seed), Vec::from_iter(labels));
        let mut normals = || (0..ROWS).map(|_| draw::normal(&mut rng)).collect_vec();
        let x = normals().into_iter().map(|z| (z < 1.5).then(|| z * 10_f64.powi(magnitude))).collect_vec();
        let group = normals().into_iter().enumerate().map(|(k, z)| (z < 1.5).then(|| &*labels[k % labels.len()])).collect_vec();
        let flag = normals().into_iter().map(|z| z > 0.0).collect_vec();
        let day = normals().into_iter().map(|z| (15.0 + 4.0 * z).clamp(1.0, 28.0) as u8).collect_vec();
        let y = normals().into_iter().map(|z| match &*family {
            "logistic" => f64::from(z > 0.0),
            "ordinal" => z.round().clamp(-1.0, 1.0),
            _ => z,
        }).collect_vec();

        let mut csv = csv::Writer::from_path(scratch.path("data.csv")).unwrap();
        let mut workbook = Workbook::new();
        let (sheet, date_format) = (workbook.add_worksheet(), Format::new().set_num_format("dd/mm/yy"));
        let names = ["y", "x", "group", "flag", "date"];
        csv.write_record(names).unwrap();
        sheet.write_row(0, 0, names).unwrap();
        for (k, row) in (0..ROWS).zip(1..) {
            csv.serialize((y[k], x[k], group[k], flag[k], format!("2021-01-{:02}", day[k]))).unwrap();
            sheet.write(row, 0, y[k]).unwrap().write(row, 1, x[k]).unwrap().write(row, 2, group[k]).unwrap();
            let date = ExcelDateTime::from_ymd(2021, 1, day[k]).unwrap();
            sheet.write(row, 3, flag[k]).unwrap().write_with_format(row, 4, &date, &date_format).unwrap();
        }
        csv.flush().unwrap();
        workbook.save(scratch.path("data.xlsx")).unwrap();
        let dates = Date32Array::from_iter_values(day.iter().map(|&day| 18_627 + i32::from(day)));
        let arrays: [ArrayRef; 5] = [
            Arc::new(Float64Array::from(y)),
            Arc::new(Float64Array::from(x)),
            Arc::new(StringArray::from(group)),
            Arc::new(BooleanArray::from(flag)),
            Arc::new(dates),
        ];
        write_parquet(&scratch, names.into_iter().zip(arrays).collect(), WriterProperties::default());

        let [csv, xlsx, parquet] = ["csv", "xlsx", "parquet"].map(|kind| {
            scratch.run(&format!("{FIT} data.{kind} --formula 'y ~ x * flag + group + date' --family {family} --ess 400"));
            scratch.estimates("fit")
        });
        prop_assert!(number(only(&csv, &[("parameter", "x:flag[true]")]), "std_error") > 0.0);
        prop_assert_eq!(&csv, &xlsx);
        prop_assert_eq!(&csv, &parquet);
    }
}
