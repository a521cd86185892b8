//! The `simnuts` program.

fn main() -> std::process::ExitCode {
    simnuts::main(simnuts::methods::registry())
}
