//! Bad input exits 2, names the cause and writes nothing.

use crate::support::{Scratch, repository};

#[test]
fn feno_files() {
    let scratch = Scratch::new();
    let clean = std::fs::read_to_string(repository("tests/data/small.csv")).unwrap();
    let with_column = |value: &dyn Fn(f64) -> f64| {
        let extended = |line: &str| {
            format!(
                "{line},{}\n",
                line.rsplit(',').next().unwrap().parse().map_or("z".into(), |x| value(x).to_string())
            )
        };
        clean.lines().map(extended).collect::<String>()
    };
    let in_litres = [(",30,", ",0.03,"), (",50,", ",0.05,"), (",100,", ",0.1,"), (",300,", ",0.3,")]
        .iter()
        .fold(clean.clone(), |text, (a, b)| text.replace(a, b));
    for (text, options, cause) in [
        (clean.replacen("feno", "fenno", 1), "", "no column `feno`; did you mean `fenno`?"),
        (clean.replacen("9.819", "high", 1), "", "data.csv, row 2, column `feno`: `high` is not a number"),
        (clean.replacen("10.589", "<5", 1), "", "row 3, column `feno`: `<5` is a limit"),
        (clean.replacen("9.819", "0", 1), "", "FeNO must be positive"),
        (clean.replacen("1,30,", "1,-30,", 1), "", "a flow must be positive"),
        (clean.replacen("0.1891", "0.2", 1), "--covariates x", "varies within the participant `1`"),
        (clean.replacen("0.1891", "O.1891", 1), "--covariates x", "`O.1891` is not a number"),
        (with_column(&|_| 3.0), "--covariates x,z", "`z` is constant"),
        (with_column(&|x| 2.0 * x + 1.0), "--covariates x,z", "`z` is collinear with `x`"),
        (clean.replace(",50,", ",30,").replace(",100,", ",300,"), "", "too few distinct flows"),
        (in_litres, "", "does not look like mL/s"),
        (clean.clone(), "--methods u-nlm", "did you mean `u-nlme`?"),
        (clean.clone(), "--prior 'sigm=gamma(2,10)'", "did you mean `sigma`?"),
        (clean.clone(), "--covariates x,", "name is empty"),
        (with_column(&|_| 5000.0), "--target-flow z", "far from the measured flow"),
        (clean.clone(), "--sampler mclmc", "invalid value"),
    ] {
        scratch.write("data.csv", text);
        scratch.refuses(&format!("simnuts fit feno data.csv --out fit {options}"), cause);
        assert!(!scratch.path("fit").exists());
    }
    scratch.refuses("simnuts fit feno absent.csv --out fit", "absent.csv");
}

#[test]
fn configs() {
    let scratch = Scratch::new();
    let ten = "[1,2,3,4,5,6,7,8,9,10]";
    let billion: String = (0..9).map(|k| format!("a{k} = {ten}\n")).collect();
    for (text, cause) in [
        ("methods = ['u-hb']\nreplicats = 5", "unknown key `replicats`; did you mean `replicates`?"),
        ("methods = ['u-hb']\n[settings]\npartcipants = 5", "did you mean `participants`?"),
        ("methods = ['u-hb']\n[grid]\nefect = [1]", "did you mean `effect`?"),
        ("methods = [{ name = 'u-hb', priors = 'paper' }]", "did you mean `prior`?"),
        ("methods = [{ name = 'u-hb', form = 'jiont' }]", "did you mean `joint`?"),
        ("methods = ['u-hb', 'u-hb']", "two methods are named"),
        ("methods = ['u-hb']\n[settings]\nparticipants = 'many'", "`participants`"),
        ("methods = ['u-hb']\n[settings]\nflows = [50, 50, 100]", "too few distinct flows"),
        ("methods = ['u-hb']\n[settings]\ncorrelations = [0.9, 0.9, -0.9]", "positive definite"),
        ("methods = ['u-hb']\nseed = ", "line 3"),
        (&format!("methods = ['u-hb']\n[grid]\n{billion}"), "1000000000 scenarios"),
    ] {
        scratch.write("study.toml", format!("generator = 'feno'\n{text}"));
        scratch.refuses("simnuts run study.toml --out out", cause);
        scratch.refuses("simnuts run study.toml --out out", "study.toml");
    }
    scratch.refuses("simnuts run \"$REPO/sim-configs/feno.toml\" --scenarios 72 --out out", "no scenario 72");
    assert!(!scratch.path("out").exists());
}

#[test]
fn nothing_is_overwritten_by_accident() {
    let scratch = Scratch::new();
    let fit = "simnuts fit feno \"$REPO/tests/data/small.csv\" --methods ts-hma --out";
    scratch.run(&format!(
        "{fit} fit && {fit} fit && simnuts init && simnuts run study.toml --methods ts-hma --replicates 2 --out study"
    ));
    let before = scratch.estimates("fit");
    scratch.refuses(&format!("{fit} fit --covariates x"), "holds different results");
    scratch.refuses(&format!("{fit} study --overwrite"), "holds a study");
    scratch.refuses("simnuts run study.toml --out fit", "use another --out");
    scratch.refuses("simnuts init", "exists already");
    scratch.write("fit/curves.parquet", "precious");
    scratch.write("mine.csv", "id,flow,feno,x\n1,50,12.5,0.30000000000000004\n");
    scratch.refuses("simnuts simulate study.toml --scenario 1 --replicate 1 --out mine.csv", "holds something else");
    assert_eq!(scratch.estimates("fit"), before);
    scratch.run(&format!("{fit} fit --covariates x --overwrite"));
    assert_ne!(scratch.estimates("fit"), before);
    assert_eq!(scratch.read("fit/curves.parquet"), "precious");
}

#[test]
fn a_closed_pipe_is_no_error_and_quiet_is_quiet() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = scratch
        .shell("simnuts fit feno \"$REPO/tests/data/small.csv\" --methods ts-hma --out fit --quiet")
        .stdout(writer)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert!(scratch.run("simnuts completions bash").out.contains("--until-mcse"));
}

#[test]
fn the_help_offers_the_papers_priors_only_where_there_are_some() {
    let scratch = Scratch::new();
    let offers = |model: &str| scratch.run(&format!("simnuts fit {model} --help")).out.contains("paper");
    assert_eq!(["regression", "feno", "fanova"].map(offers), [false, true, true]);
}

#[test]
fn users_text_stays_text() {
    let scratch = Scratch::new();
    let rows: String =
        (0..30).map(|k| format!("{},{}\n", k * k % 17, ["=1+1", "</svg><script>alert(2)</script>"][k % 2])).collect();
    scratch.write("data.csv", format!("y,<script>alert(1)</script>\n{rows}"));
    scratch.run("simnuts fit regression data.csv --formula 'y ~ `<script>alert(1)</script>`' --out fit");
    let page = scratch.read("fit/report.html");
    assert!(page.contains("&lt;script&gt;alert(1)") && page.matches("<script").count() == 1);

    scratch.write(
        "a $(touch hacked) b.toml",
        "generator = 'feno'\nreplicates = 2\nmethods = [{ name = '=1+1', method = 'ts-hma' }]",
    );
    scratch.run("simnuts run 'a $(touch hacked) b.toml' --out study && simnuts summarize study --csv");
    assert!(scratch.read("study/summary.csv").lines().nth(1).unwrap().starts_with("1,'=1+1,"));
    // A stand-in for sbatch that runs the command it is given as task 1.
    scratch.write("sbatch", "#!/bin/sh\nfor word; do case $word in --wrap=*) SLURM_ARRAY_TASK_ID=1 sh -c \"${word#--wrap=}\" >&2;; esac; done; echo 7\n");
    scratch.run("chmod +x sbatch && PATH=\"$PWD:$PATH\" simnuts submit 'a $(touch hacked) b.toml' --out \"it's; \\$(touch hacked)\" --shards 1");
    assert_eq!(scratch.estimates("it's; $(touch hacked)"), scratch.estimates("study"));
    assert!(!scratch.path("hacked").exists());
}
