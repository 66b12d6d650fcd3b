//! Pulling from a registry that wants TLS and a password.
//!
//! The images are small and are no nodes, so a `create cluster` that gets past the pull fails next.

use rekind_tests::{BUSYBOX_IMAGE, Cluster, Server, Shell};

use crate::checks::{dev_on, nothing_is_left};

const PULL_FAILED: &str = "failed to pull image";
const TRUST_STORES: &str = "~/.config/{containers,docker}/certs.d";

#[test]
fn on_podman() {
    let depot = Depot::new("podman");
    depot.wants_a_login_and_serves_digests();
    depot.breaks_off_and_recovers();
}

/// Docker's own retries of a broken download take minutes, so it is spared that.
#[test]
fn on_docker() {
    Depot::new("docker").wants_a_login_and_serves_digests();
}

#[test]
fn on_nerdctl() {
    let depot = Depot::new("nerdctl");
    depot.wants_a_login_and_serves_digests();
    depot.breaks_off_and_recovers();
}

/// A registry behind nginx, at an address that the engines' own network namespaces can reach.
struct Depot {
    shell: Shell,
    host: String,
    front: Server,
    registry: Server,
    cluster: Cluster,
}

impl Depot {
    fn new(engine: &str) -> Self {
        let dev = dev_on(engine);
        let (cluster, registry) = (dev.cluster(&format!("pull-{engine}")), dev.registry());
        let (directory, upstream) = (cluster.scratch().path(), registry.port());
        // While the file `cut` exists, a download slows to a byte a second after 100 kB, and nginx hangs up.
        let front = dev.web_server(
            true,
            &format!(
                "auth_basic depot; auth_basic_user_file {directory}/users; proxy_buffering on;
                location /v2/ {{
                  if (-f {directory}/cut) {{ rewrite ^ /cut$uri last; }}
                  proxy_pass http://127.0.0.1:{upstream};
                }}
                location /cut/ {{
                  rewrite ^/cut(.*) /stall$1 break;
                  proxy_pass https://127.0.0.1:$server_port; proxy_read_timeout 700ms; proxy_set_header Range '';
                }}
                location /stall/ {{
                  proxy_pass http://127.0.0.1:{upstream}/; limit_rate_after 100k; limit_rate 1;
                }}"
            ),
        );
        let host = format!("192.0.2.1:{}", front.port());
        let shell = cluster.shell().clone().env("DOCKER_CONFIG", directory);
        let shell = shell.env("REGISTRY_AUTH_FILE", &format!("{directory}/config.json"));
        shell.run(format!(
            "htpasswd -cb {directory}/users me 'open sesame'
            echo '{{}}' >$REGISTRY_AUTH_FILE
            for store in {TRUST_STORES}; do install -D {}/server.crt $store/{host}/ca.crt; done",
            front.files().path(),
        ));
        Self { shell, host, front, registry, cluster }
    }

    /// Publishes an image with a layer that no engine has, and returns its digest.
    fn publish(&self, repository: &str) -> String {
        let name = format!("localhost:{}/{repository}:1", self.registry.port());
        self.shell.run(format!(
            "cd $(mktemp -d -p {})
            head -c 1M /dev/urandom >noise
            printf 'FROM {BUSYBOX_IMAGE}\\nCOPY noise /\\n' >Containerfile
            {{ podman build -q --layers=false -t {name} .; podman push -q --digestfile digest {name}; podman rmi {name}; }} >&2
            cat digest",
            self.front.files().path(),
        ))
    }

    #[track_caller]
    fn fails_to_pull(&self, image: &str) -> String {
        let created = self.shell.output(format!("rekind create cluster --image {image}"));
        let said = created.failure().says(PULL_FAILED).says(image).stderr;
        self.shell.output(format!("$ENGINE image inspect {image}")).failure();
        nothing_is_left(&self.cluster);
        said.to_lowercase()
    }

    #[track_caller]
    fn pulls(&self, image: &str) {
        let created = self.shell.output(format!("rekind -v 3 create cluster --image {image}"));
        assert!(!created.stderr.contains("open sesame"), "the password is logged");
        created.says("did not boot");
    }

    fn wants_a_login_and_serves_digests(&self) {
        let host = &self.host;
        self.publish("team/tagged");
        let tagged = format!("{host}/team/tagged:1");
        assert!(self.fails_to_pull(&tagged).contains("login"));
        self.shell.run(format!("$ENGINE login -u me --password-stdin {host} <<<'open sesame'"));
        self.pulls(&tagged);
        self.fails_to_pull(&format!("{host}/team/tagged:absent"));

        // As in the default image's name, a tag beside a digest is only a comment.
        let digest = self.publish("team/pinned");
        self.pulls(&format!("{host}/team/pinned:absent@{digest}"));
    }

    fn breaks_off_and_recovers(&self) {
        self.publish("team/broken");
        let image = format!("{}/team/broken:1", self.host);
        let cut = self.cluster.scratch().write("cut", "");
        let said = self.fails_to_pull(&image);
        assert!(said.contains("eof") || said.contains("short read"), "{said}");
        self.shell.run(format!("rm {cut}"));
        self.pulls(&image);
    }
}

impl Drop for Depot {
    fn drop(&mut self) {
        let host = &self.host;
        self.shell.clean_up(format!(
            "rm -rf {TRUST_STORES}/{host}
            $ENGINE images --format '{{{{.Repository}}}} {{{{.ID}}}}' |
              awk '/^{host}/ {{ print $2 }}' | sort -u | xargs -r $ENGINE rmi -f"
        ));
    }
}
