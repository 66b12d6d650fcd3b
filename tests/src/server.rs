//! Real servers in the testbed, which stop on drop.

use crate::{Scratch, Shell};

/// A server that runs as a unit of its user's systemd.
#[must_use]
pub struct Server {
    shell: Shell,
    port: String,
    files: Scratch,
}

impl Shell {
    /// Starts nginx on loopback. It serves the directory `www` of [`Server::files`], with
    /// `directives` for its `server` block, and writes `access.log` beside it.
    ///
    /// With `tls`, its self-signed certificate is `server.crt`, and it listens on `192.0.2.1` too.
    #[track_caller]
    pub fn web_server(&self, tls: bool, directives: &str) -> Server {
        let server = Server::new(self);
        let (directory, port) = (server.files.path(), &server.port);
        let mut listen = format!("listen 127.0.0.1:{port};");
        if tls {
            self.run(format!(
                "cd {directory}
                openssl req -x509 -newkey ed25519 -nodes -keyout server.key -out server.crt \
                  -subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:192.0.2.1,DNS:host.containers.internal \
                  -addext basicConstraints=CA:FALSE"
            ));
            listen = format!(
                "listen 127.0.0.1:{port} ssl; listen 192.0.2.1:{port} ssl;
                ssl_certificate server.crt; ssl_certificate_key server.key;"
            );
        }
        let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
        let temporary = temporary.map(|use_| format!("{use_}_temp_path temp;")).concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{ access_log access.log; {temporary} server {{ {listen} root www; {directives} }} }}"
        );
        let config = server.files.write("nginx.conf", config);
        let command = format!("/usr/sbin/nginx -e stderr -p {directory} -c {config}");
        server.start(&command)
    }

    /// Starts a server on loopback that sends back all that it gets, and ends when its client has.
    #[track_caller]
    pub fn echo_server(&self) -> Server {
        let server = Server::new(self);
        let command =
            format!("systemd-socket-activate --accept --inetd -l 127.0.0.1:{} cat", server.port);
        server.start(&command)
    }

    /// Starts a registry that speaks plain HTTP, and that this user's Podman trusts as
    /// `localhost:<port>`. Containers reach it as `host.containers.internal:<port>`.
    #[track_caller]
    pub fn registry(&self) -> Server {
        let server = Server::new(self);
        let (directory, port) = (server.files.path(), &server.port);
        let config = format!(
            "{{version: 0.1, http: {{addr: ':{port}'}}, \
            storage: {{filesystem: {{rootdirectory: {directory}/data}}}}}}"
        );
        let config = server.files.write("registry.yaml", config);
        self.command(format!("install -D -m 644 /dev/stdin {}", server.trust_file()))
            .stdin(format!("[[registry]]\nlocation = 'localhost:{port}'\ninsecure = true\n"))
            .run();
        server.start(&format!("docker-registry serve {config}"))
    }
}

impl Server {
    /// The port is below those that the kernel hands out.
    #[track_caller]
    fn new(shell: &Shell) -> Self {
        let free =
            "until port=$(shuf -n 1 -i 20000-29999); [[ -z $(ss -Hlt sport = $port) ]]; do :; done";
        let port = shell.run(format!("{free}; echo $port"));
        Self { shell: shell.clone(), port, files: shell.scratch() }
    }

    #[track_caller]
    fn start(self, command: &str) -> Self {
        self.shell.run(format!("systemd-run --user --collect --unit {} {command}", self.unit()));
        self.shell.eventually(format!("ss -Hlt sport = {} | grep LISTEN", self.port));
        self
    }

    /// The port that it listens on.
    pub fn port(&self) -> &str {
        &self.port
    }

    /// Its directory.
    pub fn files(&self) -> &Scratch {
        &self.files
    }

    /// Its unit, for `systemctl --user kill`.
    pub fn unit(&self) -> String {
        format!("test-server-{}", self.port)
    }

    fn trust_file(&self) -> String {
        format!("~/.config/containers/registries.conf.d/{}.conf", self.unit())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A test may have killed it.
        let stop = format!("systemctl --user stop {} || true", self.unit());
        self.shell.clean_up(format!("{stop}; rm -f {}", self.trust_file()));
    }
}
