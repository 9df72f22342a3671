//! Which client certificates are accepted, and the causes of refusals. Version 1 is covered with
//! the openssl command, in tests/clients.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CrlDistributionPoint,
    CrlIssuingDistributionPoint, CrlScope, CustomExtension, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};
use ringmq_transport::{TlsClient, TlsServer};

use crate::{certificates::Authority, tls::shake};

struct Party {
    params: CertificateParams,
    key: KeyPair,
    pem: String,
}

fn party(name: &str, issuer: Option<&Party>, adjust: impl FnOnce(&mut CertificateParams)) -> Party {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(name.as_bytes()));
    adjust(&mut params);
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&key, &Issuer::from_params(&issuer.params, &issuer.key)),
        None => params.self_signed(&key),
    };
    Party { pem: certificate.unwrap().pem(), params, key }
}

fn as_authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn as_device(params: &mut CertificateParams) {
    params.is_ca = IsCa::ExplicitNoCa;
}

fn scoped_list(issuer: &Party, revoked: &[&Party], scope: Option<(&str, CrlScope)>) -> String {
    let revoked = revoked.iter().map(|party| RevokedCertParams {
        serial_number: party.params.serial_number.clone().unwrap(),
        revocation_time: date_time_ymd(2020, 1, 1),
        reason_code: None,
        invalidity_date: None,
    });
    let list = CertificateRevocationListParams {
        this_update: date_time_ymd(2020, 1, 1),
        next_update: date_time_ymd(2021, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: scope.map(|(uri, scope)| CrlIssuingDistributionPoint {
            distribution_point: CrlDistributionPoint { uris: vec![uri.into()] },
            scope: Some(scope),
        }),
        revoked_certs: revoked.collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(&Issuer::from_params(&issuer.params, &issuer.key)).unwrap().pem().unwrap()
}

fn list(issuer: &Party, revoked: &[&Party]) -> String {
    scoped_list(issuer, revoked, None)
}

/// Asserts that the listener's verdict on `chain`, "accepted" or a cause, contains `expected`.
#[track_caller]
fn assert_verdict(trusted: &[&Party], lists: &[&str], chain: &[&Party], expected: &str) {
    let files = Authority::new();
    let write = |name, contents: String| {
        fs::write(files.path(name), contents).unwrap();
        files.path(name)
    };
    let join = |parties: &[&Party]| parties.iter().map(|party| &*party.pem).collect();
    let mut settings = files.server();
    settings.cacertfile = Some(write("trusted.pem", join(trusted)));
    settings.crlfile = (!lists.is_empty()).then(|| write("lists.pem", lists.concat()));
    let (own, key) =
        (write("own.pem", join(chain)), write("own.key", chain[0].key.serialize_pem()));
    let client = TlsClient::load("localhost", &files.path("ca.pem"), Some((&own, &key))).unwrap();
    let outcome = shake(&client, &TlsServer::load(&settings, &[]).unwrap());
    let verdict = outcome.map_or_else(|error| error.to_string(), |_| "accepted".into());
    assert!(verdict.contains(expected), "{verdict}");
}

#[test]
fn every_list_counts_in_any_order() {
    let [root, other] = ["root", "other"].map(|name| party(name, None, as_authority));
    let [first, second, honest] = ["a", "b", "c"].map(|name| party(name, Some(&root), as_device));
    let lists = [
        list(&root, &[]),
        list(&other, &[&honest]),
        list(&root, &[&first]),
        list(&root, &[&second]),
    ];
    let mut lists = lists.each_ref().map(String::as_str);
    for _ in 0..lists.len() {
        lists.rotate_left(1);
        for (device, verdict) in
            [(&first, "is revoked"), (&second, "is revoked"), (&honest, "accepted")]
        {
            assert_verdict(&[&root, &other], &lists, &[device], verdict);
        }
    }
}

#[test]
fn an_intermediate_needs_a_sound_list_and_can_be_revoked() {
    let root = party("root", None, as_authority);
    let [middle, namesake] = [(); 2].map(|()| party("middle", Some(&root), as_authority));
    let device = party("device", Some(&middle), as_device);
    let (of_root, of_middle) = (list(&root, &[]), list(&middle, &[]));
    for (lists, verdict) in [
        (&[&*of_root, &of_middle][..], "accepted"),
        (&[&of_root], "lacks a list"),
        (&[&of_middle], "lacks a list"),
        (&[&of_root, &of_middle, &list(&middle, &[&device])], "is revoked"),
        (&[&of_root, &of_middle, &list(&root, &[&middle])], "is revoked"),
        (&[&of_root, &of_middle, &list(&namesake, &[])], "not a valid signature"),
    ] {
        assert_verdict(&[&root], lists, &[&device, &middle], verdict);
    }
    let lists = [&*of_middle, &list(&namesake, &[&device])];
    assert_verdict(&[&middle, &namesake], &lists, &[&device], "accepted");
}

#[test]
fn a_revoked_intermediate_is_out_even_if_it_is_in_cacertfile() {
    let root = party("root", None, as_authority);
    let upper = party("upper", Some(&root), as_authority);
    let lower = party("lower", Some(&upper), as_authority);
    let device = party("device", Some(&lower), as_device);
    for (other, verdict) in [
        (list(&root, &[]), "accepted"),
        (list(&upper, &[&lower]), "is revoked"),
        (list(&root, &[&upper]), "is revoked"),
    ] {
        assert_verdict(
            &[&root, &upper, &lower],
            &[&list(&lower, &[]), &other],
            &[&device],
            verdict,
        );
    }
}

#[test]
fn a_partial_list_vouches_only_for_its_own_part() {
    let root = party("root", None, as_authority);
    let device = party("device", Some(&root), |params| {
        as_device(params);
        params.crl_distribution_points = vec![CrlDistributionPoint { uris: vec!["urn:1".into()] }];
    });
    for (scope, verdict) in [
        (("urn:1", CrlScope::UserCertsOnly), "accepted"),
        (("urn:2", CrlScope::UserCertsOnly), "lacks a list"),
        (("urn:1", CrlScope::CaCertsOnly), "lacks a list"),
    ] {
        assert_verdict(&[&root], &[&scoped_list(&root, &[], Some(scope))], &[&device], verdict);
    }
}

#[test]
fn a_self_signed_certificate_in_cacertfile_admits_its_holder() {
    for adjust in [as_authority, as_device, |_: &mut _| {}] {
        let [device, impostor] = [(); 2].map(|()| party("device", None, adjust));
        assert_verdict(&[&device], &[], &[&device], "accepted");
        assert_verdict(&[&device], &[], &[&impostor], "not from a trusted authority");
        assert_verdict(&[&device], &[&list(&device, &[&device])], &[&device], "is revoked");
    }
}

#[test]
fn a_devices_certificate_cannot_issue_others() {
    let root = party("root", None, as_authority);
    for adjust in [as_device, |_: &mut _| {}] {
        let (listed, issued) = (party("a", None, adjust), party("a", Some(&root), adjust));
        let [by_listed, by_issued] = [&listed, &issued].map(|it| party("b", Some(it), as_device));
        assert_verdict(&[&listed], &[], &[&by_listed], "not marked as an authority");
        assert_verdict(&[&root], &[], &[&by_issued, &issued], "CA:TRUE");
    }
}

#[test]
fn a_refusal_gives_its_cause() {
    let root = party("root", None, as_authority);
    type Adjust = fn(&mut CertificateParams);
    let faults: [(Adjust, _); 4] = [
        (|it| it.not_after = date_time_ymd(2001, 2, 3), "expired at 2001-02-03T00:00:00Z; renew"),
        (|it| it.not_before = date_time_ymd(3001, 2, 3), "not yet valid: it starts at 3001-02-03"),
        (|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth], "clientAuth"),
        (
            |it| {
                it.custom_extensions =
                    vec![CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0])];
                it.custom_extensions[0].set_criticality(true);
            },
            "unknown critical extension",
        ),
    ];
    for (fault, cause) in faults {
        assert_verdict(&[&root], &[], &[&party("device", Some(&root), fault)], cause);
        let self_signed = party("device", None, fault);
        assert_verdict(&[&self_signed], &[], &[&self_signed], cause);
    }
    assert_verdict(&[&root], &[], &[&party("device", Some(&root), as_authority)], "CA:FALSE");
    let device = party("device", Some(&party("root", None, as_authority)), as_device);
    assert_verdict(&[&root], &[], &[&device], "if that authority was made anew");
}
