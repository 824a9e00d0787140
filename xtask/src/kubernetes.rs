//! A Kubernetes API server with its etcd. No controller or kubelet runs, so no pod does.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::Package;
use crate::daemon::{Daemon, free_ports};

const TOKEN: &str = "only-for-loopback";
const ACCOUNT_TOKEN: &str = "only-for-tidemill";

pub struct Kubernetes {
    url: String,
    agent: ureq::Agent,
    daemon: Daemon,
    _etcd: Daemon,
}

impl Kubernetes {
    pub fn start() -> Result<Self> {
        let (mut etcd, mut daemon) = (Daemon::new(Package::Etcd)?, Daemon::new(Package::Kubernetes)?);
        let [clients, peers, port] = free_ports()?;
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let arguments = format!(
            "--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}"
        );
        etcd.start(("etcd", "KILL"), arguments.split(' ').map(Into::into))?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        daemon.write("server.crt", &identity.cert.pem())?;
        daemon.write("server.key", &identity.signing_key.serialize_pem())?;
        daemon.write(
            "tokens.csv",
            &format!("{TOKEN},tester,1,system:masters\n{ACCOUNT_TOKEN},system:serviceaccount:default:tidemill,2\n"),
        )?;
        let arguments = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
             --authorization-mode=RBAC --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=tokens.csv \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --service-account-issuer=tester \
             --service-account-key-file=server.crt --service-account-signing-key-file=server.key"
        );
        daemon.start(("kube-apiserver", "KILL"), arguments.split(' ').map(Into::into))?;
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(identity.cert.der()).to_owned()]);
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .tls_config(TlsConfig::builder().root_certs(roots).build());
        let server =
            Self { url: format!("https://127.0.0.1:{port}"), agent: agent.build().into(), daemon, _etcd: etcd };
        // It answers before it can give a Service an address. Its own Service shows that it can.
        server
            .daemon
            .wait_until(|| server.ask("GET", "/api/v1/namespaces/default/services/kubernetes", &Value::Null))?;
        Ok(server)
    }

    /// For the service account `tidemill`, which has only the rights that it is given.
    pub fn kubeconfig(&self) -> String {
        let cluster = json!({ "server": self.url, "certificate-authority": self.daemon.folder.join("server.crt") });
        json!({
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": ACCOUNT_TOKEN } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        })
        .to_string()
    }

    pub fn ask(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            request.header("authorization", format!("Bearer {TOKEN}")).header("content-type", "application/json");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut answer = self.agent.run(request.body(body)?)?;
        let text = answer.body_mut().read_to_string()?;
        ensure!(answer.status().is_success(), "{method} {path}: {text}");
        Ok(serde_json::from_str(&text)?)
    }
}
