//! Finds the line of an error. stanli gives none, so the program is run again with a `print` before each statement.

use itertools::Itertools;

use crate::source::Source;

const MARK: &str = "@statement ";
/// The blocks with statements, and whether they can read `target()`.
const BLOCKS: [(&[&str], bool); 4] = [
    (&["transformed", "data"], false),
    (&["transformed", "parameters"], false),
    (&["model"], true),
    (&["generated", "quantities"], false),
];

impl Source {
    /// The program, with each statement first printing its place and the log-density so far.
    pub fn traced(&self) -> String {
        let (mut traced, mut done) = (String::new(), 0);
        let blocks = BLOCKS.iter().filter_map(|&(title, has_target)| Some((self.block(title)?.0, has_target)));
        for (tokens, has_target) in blocks {
            let mut begins_statement = true;
            for (token, before) in tokens.iter().zip(std::iter::once("").chain(tokens.iter().map(|own| own.text))) {
                if begins_statement && token.text != "else" && token.text != "}" && token.start >= done {
                    let target = if has_target { "target()" } else { "0" };
                    traced += &self.code[done..token.start];
                    traced += &format!("print(\"{MARK}{} \", {target}); ", token.start);
                    done = token.start;
                }
                // Braces elsewhere hold an array.
                begins_statement = match token.text {
                    "{" => begins_statement || before == ")" || before == "else",
                    "}" => begins_statement,
                    other => other == ";",
                };
            }
        }
        traced + &self.code[done..]
    }

    /// From what the traced program `printed`: the statement that made the log-density not finite, or else the last.
    pub fn last_statement(&self, printed: &str) -> Option<String> {
        let marks = printed.lines().filter_map(|line| line.strip_prefix(MARK)?.split(' ').collect_tuple());
        let (offset, _) = marks.take_while(|(_, target)| target.parse().is_ok_and(f64::is_finite)).last()?;
        offset.parse().ok().filter(|&offset| self.code.is_char_boundary(offset)).map(|offset| self.place(offset))
    }
}
