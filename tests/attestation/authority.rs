//! Plays Intel: a root of its own, under which it certifies platforms and signs their quotes.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    CustomExtension, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const PLATFORM_ID: [u8; 16] = [0x5a; 16];
const QUOTING_ENCLAVE_SIGNER: [u8; 32] = [7; 32];
const INTEL_VENDOR_ID: &str = "939a7233f79c4ca9940a0db3957f0607";
const SGX_EXTENSION: [u64; 7] = [1, 2, 840, 113_741, 1, 13, 1];
const SGX_EXTENSION_DER: [u8; 9] = [0x2a, 0x86, 0x48, 0x86, 0xf8, 0x4d, 1, 13, 1];
const PLATFORM_SERIAL: u64 = 99;
/// Offsets in an SGX report, and the length of the part that a quote holds.
const MISCSELECT: usize = 16;
const ATTRIBUTES: usize = 48;
const SIGNER: usize = 128;
const REPORT_DATA: usize = 320;
const REPORT_BODY: usize = 384;

/// The state of a platform, as the authority will vouch for it.
#[derive(Clone, Default)]
pub struct Conditions {
    /// Up to date, if `None`.
    pub status: Option<&'static str>,
    pub advisories: &'static [&'static str],
    pub expired: bool,
    pub revoked: bool,
    pub smt: bool,
    /// The bits in which the enclave differs from one that was loaded as its image asks.
    pub attributes: u128,
    pub miscselect: u8,
    /// The quoting service answers with its last quote.
    pub replay: bool,
}

type Certified = CertifiedIssuer<'static, KeyPair>;

pub struct Authority {
    root: Certified,
    platforms: Certified,
    statements: Certified,
}

impl Authority {
    pub fn generate() -> Self {
        let root = Certified::self_signed(subject("root", true), new_key()).unwrap();
        let under_root = |name, is_ca| Certified::signed_by(subject(name, is_ca), new_key(), &root);
        let platforms = under_root("platforms", true).unwrap();
        Self { platforms, statements: under_root("statements", false).unwrap(), root }
    }

    pub fn root(&self) -> Vec<u8> {
        self.root.der().to_vec()
    }

    /// A DCAP quote, of version 3.
    pub fn quote(&self, report: &[u8], family: u8, conditions: &Conditions) -> Vec<u8> {
        let mut body = report[..REPORT_BODY].to_vec();
        let changes = conditions.attributes.to_le_bytes();
        body[ATTRIBUTES..].iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
        body[MISCSELECT] ^= conditions.miscselect;
        let vendor = hex::decode(INTEL_VENDOR_ID).unwrap();
        let signed = [&[3, 0, 2, 0][..], &[0; 8], &vendor, &[0; 20], &body].concat();

        let (attestation_key, authentication) = (new_key(), [0; 32]);
        let public_key = &attestation_key.public_key_raw()[1..];
        let mut quoting_enclave = [0; REPORT_BODY];
        quoting_enclave[SIGNER..][..32].copy_from_slice(&QUOTING_ENCLAVE_SIGNER);
        let binding = Sha256::digest([public_key, &authentication].concat());
        quoting_enclave[REPORT_DATA..][..32].copy_from_slice(&binding);

        let platform = self.platform(family, conditions.smt);
        let chain = [platform.pem(), self.platforms.pem(), self.root.pem()].concat();
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap().to_le_bytes();
        let evidence = [
            &sign(&attestation_key, &signed)[..],
            public_key,
            &quoting_enclave,
            &sign(platform.key(), &quoting_enclave),
            &32_u16.to_le_bytes(),
            &authentication,
            // The kind of certification data: a chain in PEM.
            &5_u16.to_le_bytes(),
            &length(chain.as_bytes()),
            chain.as_bytes(),
        ];
        let evidence = evidence.concat();
        [&signed[..], &length(&evidence), &evidence].concat()
    }

    /// A PCCS's answer: the chain of its signer, and its body.
    pub fn collateral(
        &self,
        resource: &str,
        family: u8,
        conditions: &Conditions,
    ) -> (String, Vec<u8>) {
        let level = |tcb: Value, status, advisories: &[&str]| {
            json!([{"tcb": tcb, "tcbDate": "2020-01-01T00:00:00Z", "tcbStatus": status,
                "advisoryIDs": advisories}])
        };
        let (name, mut statement) = match resource {
            "rootcacrl" => {
                return (String::new(), hex::encode(revocations(&self.root, false)).into());
            }
            "pckcrl" => {
                let list = revocations(&self.platforms, conditions.revoked);
                return (self.platforms.pem() + &self.root.pem(), list);
            }
            "tcb" => {
                let tcb = json!({"sgxtcbcomponents": vec![json!({"svn": 0}); 16], "pcesvn": 1});
                let status = conditions.status.unwrap_or("UpToDate");
                let info = json!({"id": "SGX", "version": 3, "fmspc": hex::encode([family; 6]),
                    "pceId": "0000", "tcbType": 0,
                    "tcbLevels": level(tcb, status, conditions.advisories)});
                ("tcbInfo", info)
            }
            "qe/identity" => {
                let identity = json!({"id": "QE", "version": 2, "isvprodid": 0,
                    "miscselect": "00000000", "miscselectMask": "FFFFFFFF",
                    "attributes": "00".repeat(16), "attributesMask": "FF".repeat(16),
                    "mrsigner": hex::encode(QUOTING_ENCLAVE_SIGNER),
                    "tcbLevels": level(json!({"isvsvn": 0}), "UpToDate", &[])});
                ("enclaveIdentity", identity)
            }
            other => panic!("a PCCS has no {other}"),
        };
        let year = if conditions.expired { 2021 } else { 2999 };
        statement["issueDate"] = "2020-01-01T00:00:00Z".into();
        statement["nextUpdate"] = format!("{year}-01-01T00:00:00Z").into();
        statement["tcbEvaluationDataNumber"] = 17.into();
        let signature = hex::encode(sign(self.statements.key(), statement.to_string().as_bytes()));
        let body = json!({name: statement, "signature": signature}).to_string();
        (self.statements.pem() + &self.root.pem(), body.into())
    }

    /// A PCK certificate.
    fn platform(&self, family: u8, smt: bool) -> Certified {
        const BOOLEAN: u8 = 1;
        const INTEGER: u8 = 2;
        const OCTETS: u8 = 4;
        const OID: u8 = 6;
        const ENUMERATED: u8 = 10;
        const SEQUENCE: u8 = 0x30;
        let entry = |arcs: &[u8], tag, value: &[u8]| {
            let name = der(OID, &[&SGX_EXTENSION_DER, arcs].concat());
            der(SEQUENCE, &[name, der(tag, value)].concat())
        };
        let tcb = [entry(&[2, 17], INTEGER, &[1]), entry(&[2, 18], OCTETS, &[0; 16])];
        let entries = [
            entry(&[1], OCTETS, &PLATFORM_ID),
            entry(&[2], SEQUENCE, &tcb.concat()),
            entry(&[3], OCTETS, &[0; 2]),
            entry(&[4], OCTETS, &[family; 6]),
            entry(&[5], ENUMERATED, &[1]),
            entry(&[7], SEQUENCE, &entry(&[7, 3], BOOLEAN, &[if smt { 0xff } else { 0 }])),
        ];
        let extension = der(SEQUENCE, &entries.concat());
        let mut platform = subject("platform", false);
        platform.serial_number = Some(PLATFORM_SERIAL.into());
        platform.custom_extensions =
            vec![CustomExtension::from_oid_content(&SGX_EXTENSION, extension)];
        Certified::signed_by(platform, new_key(), &self.platforms).unwrap()
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn subject(name: &str, is_ca: bool) -> CertificateParams {
    let mut subject = CertificateParams::default();
    subject.distinguished_name.push(DnType::CommonName, name);
    subject.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
    subject
}

fn revocations(issuer: &Certified, of_platform: bool) -> Vec<u8> {
    let past = date_time_ymd(2020, 1, 1);
    let revoked = of_platform.then(|| RevokedCertParams {
        serial_number: PLATFORM_SERIAL.into(),
        revocation_time: past,
        reason_code: None,
        invalidity_date: None,
    });
    let list = CertificateRevocationListParams {
        this_update: past,
        next_update: date_time_ymd(2999, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: revoked.into_iter().collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(issuer).unwrap().der().to_vec()
}

/// As two fixed-length numbers, and not in DER.
fn sign(key: &KeyPair, message: &[u8]) -> Vec<u8> {
    let random = SystemRandom::new();
    let key =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der(), &random);
    key.unwrap().sign(&random, message).unwrap().as_ref().to_vec()
}

fn der(tag: u8, value: &[u8]) -> Vec<u8> {
    let length = u8::try_from(value.len()).unwrap();
    let long_form = (length >= 0x80).then_some(0x81);
    [tag].into_iter().chain(long_form).chain([length]).chain(value.iter().copied()).collect()
}
