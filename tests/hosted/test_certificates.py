"""Every provider trusts the authority that SSL_CERT_FILE names, and no server that it cannot verify."""

import datetime
import ipaddress
import ssl
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hosted.test_connections import each_provider

from evalnest import Outage
from evalnest.providers.endpoint import Endpoint
from evalnest.providers.http import HTTPClient, certificates


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.paths.append(self.path)
        self.send_error(400)

    def log_message(self, *_):
        pass


@pytest.fixture
def company(tmp_path):
    """A loopback server with a certificate of its own authority, which is in `ca.pem`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=Company"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket, server.paths = context.wrap_socket(server.socket, server_side=True), []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        certificates.cache_clear()
        yield server
        certificates.cache_clear()
        server.shutdown()


@each_provider
def test_a_companys_authority_is_trusted(company, call, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    call(f"https://127.0.0.1:{company.server_port}")
    assert len(company.paths) == 1


async def test_an_unknown_authority_is_not(company):
    async with aclosing(HTTPClient()) as http:
        with pytest.raises(Outage, match="CERTIFICATE_VERIFY_FAILED"):
            await http.request(Endpoint(f"https://127.0.0.1:{company.server_port}"), body={})
    assert not company.paths
