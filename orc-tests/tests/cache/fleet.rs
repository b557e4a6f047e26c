//! `orc run --cache URL`, against a server of the test's own.

use orc_tests::{Fixture, Outcome};

use crate::command::{INPUTS, PRINTED, assert_warm, count, program};
use crate::server::{PASSWORD, SECRET, Server};

fn run(fixture: &Fixture, variables: &str, arguments: &str) -> Outcome {
    let clean = "-u ORC_CACHE_KEY -u ORC_CACHE_KEY_FILE -u ORC_CACHE_PASSWORD";
    fixture.sh(&format!("env {clean} {variables} $RUN \"$ORC\" run --stats {arguments}"))
}

fn key() -> String {
    format!("ORC_CACHE_KEY='{SECRET}'")
}

#[test]
fn a_second_process_compiles_nothing() {
    let (server, fixture) = (Server::start(&[]), program());
    fixture.write("key", format!("{SECRET}\r\n"));
    let otherwise = format!("ORC_CACHE_KEY_FILE=key ORC_CACHE_PASSWORD={PASSWORD}");
    for mode in ["eager", "lazy", "tiered"] {
        let arguments = format!("--cache {} --mode {mode} {INPUTS}", server.url());
        run(&fixture, &key(), &arguments).exits(0, PRINTED);
        let warm = run(&fixture, &otherwise, &arguments.replace(&format!(":{PASSWORD}@"), ""));
        warm.exits(0, PRINTED);
        assert_warm(&warm);
    }
}

#[test]
fn tls_checks_the_server_and_has_the_same_limit() {
    let fixture = program();
    for name in ["server", "stranger"] {
        // Not a step of the build, whose products are kept for longer than these are valid.
        let made = fixture.sh(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
             -keyout {name}.key -out {name}.pem"
        ));
        assert!(made.status.success(), "{made}");
    }
    let [pem, private] =
        ["server.pem", "server.key"].map(|it| fixture.path(it).display().to_string());
    let files = ["--tls-cert-file", &pem, "--tls-key-file", &private];
    let ports = ["--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no"];
    let server = Server::start(&[&files[..], &ports].concat());
    let url = server.url().replace("redis:", "rediss:");
    let run_trusting = |name: &str, options: &str| {
        let variables = format!("-u SSL_CERT_DIR SSL_CERT_FILE={name}.pem {}", key());
        run(&fixture, &variables, &format!("{options} {INPUTS}"))
    };
    let cache = format!("--cache {url}");
    run_trusting("server", &cache).exits(0, PRINTED);
    assert_warm(&run_trusting("server", &cache));

    for (name, options, cause) in [
        ("server", format!("{cache} --cache-limit 10"), "the limit is 10"),
        ("server", cache.replace("127.0.0.1", "localhost"), "not valid for name"),
        ("stranger", cache.clone(), "invalid peer certificate"),
    ] {
        let outcome = run_trusting(name, &options);
        outcome.exits(0, PRINTED);
        assert!(count(&outcome, "hits") == 0 && outcome.stderr.contains(cause), "{outcome}");
    }
    run_trusting("absent", &cache).refuses(&["no certificate to trust", "absent.pem"]);
    run_trusting("server", &format!("{cache}/#insecure")).refuses(&["#insecure"]);
}

#[test]
fn a_server_needs_a_good_key() {
    let (server, fixture) = (Server::start(&[]), program());
    let arguments = format!("--cache {} {INPUTS}", server.url());
    for (variables, phrase) in [
        ("", "ORC_CACHE_KEY"),
        ("ORC_CACHE_KEY=short", "16 bytes"),
        ("ORC_CACHE_KEY_FILE=absent", "cannot read"),
    ] {
        run(&fixture, variables, &arguments).refuses(&[phrase]);
    }
}

#[test]
fn code_that_another_key_has_sealed_is_not_run() {
    let server = Server::start(&[]);
    let fixture = Fixture::new(
        "//- ours.ll
         define i32 @main() { ret i32 1 }
         //- theirs.ll
         define i32 @main() { ret i32 2 }",
    );
    let ours = || run(&fixture, &key(), &format!("--cache {} ours.ll", server.url()));
    ours().exits(1, "");
    let names = server.names();
    let arguments = format!("--cache {} theirs.ll", server.url());
    run(&fixture, "ORC_CACHE_KEY=what-a-stranger-has", &arguments).exits(2, "");
    for forged in server.names().iter().filter(|name| !names.contains(name)) {
        names
            .iter()
            .for_each(|name| assert_eq!(server.ask(&["COPY", forged, name, "REPLACE"]), "1"));
        let outcome = ours();
        outcome.exits(1, "");
        assert_eq!(count(&outcome, "rejected"), 2);
    }
}

#[test]
fn killing_the_server_in_the_middle_of_a_run_loses_nothing() {
    let mut server = Server::start(&[]);
    let fixture = Fixture::new(
        r#"//- main.c
           #include <stdio.h>
           void before(void) { puts("before"); }
           void after(void) { puts("after"); }
           void (*volatile steps[])(void) = {before, after};
           int main(void) {
               steps[0]();
               // Each end of a pipe waits for the other to be opened.
               fclose(fopen("ready", "w"));
               fclose(fopen("killed", "r"));
               steps[1]();
           }"#,
    )
    .build("$CC -c -emit-llvm main.c; mkfifo ready killed");
    let arguments = format!("--cache {} --mode lazy --jobs 1 main.bc", server.url());
    let (ready, killed) = (fixture.path("ready"), fixture.path("killed"));
    let killer = std::thread::spawn(move || {
        std::fs::read(ready).unwrap();
        server.kill();
        std::fs::write(killed, "").unwrap();
    });
    let outcome = run(&fixture, &key(), &arguments);
    outcome.exits(0, "before\nafter\n");
    killer.join().unwrap();
    assert!(count(&outcome, "writes") > 0 && count(&outcome, "failures") > 0, "{outcome}");
    assert!(!outcome.stderr.contains(PASSWORD), "{outcome}");
}
