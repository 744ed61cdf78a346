//! Runs the `console` blocks of the docs, and compares what they print with what the page shows.
//!
//! A code block that follows a comment such as `<!-- visits/src/lib.rs -->` is saved as that file.

use std::process::Stdio;

use tests::{Sandbox, binary, workspace};

fn check_page(page: &str, sandbox: &Sandbox, preparation: &str) {
    let text = std::fs::read_to_string(workspace().join(page)).unwrap();
    let (mut script, mut expected) =
        (format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{preparation}\n"), String::new());
    let pieces: Vec<&str> = text.split("```").collect();
    for [before, block] in pieces.as_chunks().0 {
        let (language, body) = block.split_once('\n').unwrap();
        if let Some((_, path)) = before.strip_suffix(" -->\n").and_then(|before| before.rsplit_once("<!-- "))
        {
            script += &format!("cat > {path} <<'END'\n{body}END\n");
        }
        for line in body.split_inclusive('\n').filter(|_| language == "console") {
            match line.strip_prefix("$ ") {
                Some(command) => script += command,
                None => expected += line,
            }
        }
    }
    assert!(!expected.is_empty());

    let mut bash = sandbox.command("bash");
    // The commands are what is being tested, so their builds need not be optimised.
    bash.args(["-ec", &script]).env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env_remove("CARGO_TARGET_DIR");
    let output = bash.stderr(Stdio::inherit()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert!(output.status.success());
}

#[test]
fn the_readme_works_in_a_fresh_copy() {
    let sandbox = Sandbox::new();
    let copy = format!("(cd '{}' && git ls-files -z | tar --null -cT -) | tar -x", workspace().display());
    check_page("README.md", &sandbox, &copy);
    assert!(sandbox.read("task/task.log").contains("succeeded"));
}

#[test]
fn the_tutorial_works() {
    let path = format!("PATH='{}':$PATH", binary("user-app").parent().unwrap().display());
    check_page("docs/writing-a-job.md", &Sandbox::new(), &path);
}
