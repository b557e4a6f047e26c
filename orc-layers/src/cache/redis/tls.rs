//! TLS over a socket of ours, so that its answers are bounded like any others.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// The name that a server must prove, and who may vouch for it.
#[derive(Clone)]
pub(super) struct Tls {
    name: ServerName<'static>,
    config: Arc<ClientConfig>,
}

impl Tls {
    /// Trusts the system's certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub(super) fn new(host: &str) -> Result<Self, String> {
        let name = ServerName::try_from(host.to_owned()).map_err(|cause| cause.to_string())?;
        let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
        roots.add_parsable_certificates(found.certs);
        if roots.is_empty() {
            let cause = found.errors.first().map(|cause| format!(": {cause}"));
            return Err(format!("there is no certificate to trust{}", cause.unwrap_or_default()));
        }
        // Named, since the process may have no default provider.
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // Sessions are kept behind a lock that a `fork` could catch held.
        config.resumption = Resumption::disabled();
        Ok(Self { name, config: Arc::new(config) })
    }

    /// The handshake comes with the first write.
    pub(super) fn over(
        &self,
        socket: TcpStream,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let session = ClientConnection::new(Arc::clone(&self.config), self.name.clone());
        Ok(StreamOwned::new(session.map_err(io::Error::other)?, socket))
    }
}
