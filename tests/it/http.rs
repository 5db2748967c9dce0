//! `GET /status`.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use crate::prelude::*;

fn health(home: &Home) -> Value {
    wait_for("the endpoint's health", || {
        Some(home.json(&["status"])["health"]["http"].take()).filter(Value::is_object)
    })
}

fn serve(home: &Home) -> (Process, String) {
    home.configure("[emit.http]\nenabled = true\naddr = '127.0.0.1:0'");
    (home.daemon(), health(home)["detail"].as_str().unwrap().into())
}

#[test]
fn it_serves_the_heartbeat_and_nothing_else() {
    let home = Home::new();
    let (_daemon, url) = serve(&home);
    let session = Session::new(&home, "s");
    let mut hook = session.bash("make");
    let request = Ctrl::subscribe(&home).request("make");
    let run = |script: String| Output::of(&mut home.sh(&script)).ok();
    assert_eq!(
        run(format!("curl -sf {url} | jq -r '.tokens_today, .prompt.id'")),
        format!("0\n{}\n", id(&request))
    );
    let answer = json!({"cmd": "permission", "id": id(&request), "decision": "once"});
    for (options, status) in [
        (format!("-H 'Origin: http://example.com' {url}"), "200"),
        (format!("-H 'Host: localhost:1' {url}"), "200"),
        (format!("-H 'Host: localhost.example.com' {url}"), "403"),
        (format!("-d '{answer}' {url}"), "404"),
        (format!("-X OPTIONS {url}"), "404"),
        (url.replace("/status", "/"), "404"),
    ] {
        let response = run(format!("curl -si {options}"));
        assert_eq!((&response[9..12], response.contains("make")), (status, status == "200"));
        assert!(!response.to_lowercase().contains("access-control"));
    }
    assert!(!hook.0.has_ended());
}

#[test]
fn clients_that_only_sit_there_are_dropped_and_lock_nobody_out() {
    let home = Home::new();
    let (_daemon, url) = serve(&home);
    let address = url.trim_start_matches("http://").trim_end_matches("/status");
    let sitting: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    Output::of(home.command("curl").args(["-sf", &url])).ok();
    for mut client in sitting {
        client.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn it_comes_up_once_a_busy_port_is_free() {
    let home = Home::new();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap();
    home.configure(&format!("[emit.http]\nenabled = true\naddr = '{address}'"));
    let _daemon = home.daemon();
    assert_has(health(&home)["detail"].as_str().unwrap(), "in use");
    drop(busy);
    wait_until("the endpoint", || health(&home)["state"] == "ok");
    Output::of(home.command("curl").args(["-sf", &format!("http://{address}/status")])).ok();
}

#[test]
fn a_busy_port_or_an_open_address_is_reported_and_the_daemon_lives() {
    let home = Home::new();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, why) in
        [(busy.local_addr().unwrap().to_string(), "in use"), ("0.0.0.0:0".into(), "not a loopback")]
    {
        home.configure(&format!("[emit.http]\nenabled = true\naddr = '{address}'"));
        let _daemon = home.daemon();
        assert_eq!(health(&home)["state"], "failing");
        wait_until("the warning", || {
            home.log().lines().any(|line| line.contains("WARN") && line.contains(why))
        });
    }
}
