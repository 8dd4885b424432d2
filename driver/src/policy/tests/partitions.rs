use std::fs;

use proptest::prelude::*;

use super::Membership::{Full, Limited};
use super::*;

const CLEAN: &str = "\
Storage=0x0042, defmember=limited : 192.0.2.1=full, 192.0.2.2, 2001:db8::a ;
Default=0x7fff : ALL, SELF=full ;
";

fn rules(text: &str) -> Vec<String> {
    text.parse::<Partitions>().unwrap().table().iter().map(Partition::to_string).collect()
}

/// What 192.0.2.1 to 192.0.2.4 are to the job.
fn seen_by(policy: &Policy, job: u32) -> [Option<Membership>; 4] {
    let key = policy.partition_of(policy.job(job).unwrap());
    let members = key.map(|key| policy.members(key)).unwrap_or_default();
    [1, 2, 3, 4].map(|host| members.of([192, 0, 2, host].into()))
}

#[test]
fn however_it_is_typed_a_file_reads_the_same() {
    let expected = [
        "Storage=0x0042 : 192.0.2.1=full, 192.0.2.2=limited, 2001:db8::a=limited ;",
        "Default=0x7fff : ALL=limited, SELF=full ;",
    ];
    for text in [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("# old\r{}", CLEAN.replace('\n', "\r")),
        CLEAN.replace([' ', '\n'], ""),
        CLEAN.replace('=', "\t= ").replace(',', " , "),
        CLEAN.replace(' ', " # a comment; with : marks\n").replace('=', "\n=\n"),
        CLEAN.to_uppercase().replace("STORAGE", "Storage").replace("DEFAULT", "Default"),
        "Storage=0x8042,indx0,ipoib,mtu=5,Q_Key=0x1b:::ffff:192.0.2.1=both,;=66:192.0.2.2;
         Other=66, defmember=full :
             mgid=ff12:401b::707,sl=1
             2001:db8:0::a=limited
             ALL_SWITCHES ;;"
            .into(),
    ] {
        assert_eq!(rules(&text), expected, "{text:?}");
    }
}

#[test]
fn a_rule_without_a_key_takes_that_of_its_name_or_a_free_one() {
    assert_eq!(
        rules("A:ALL; B=0x7ffe:; a:SELF; b:ALL; 5:; :; default:ALL=full;"),
        [
            "=0x0005 : ;",
            "=0x7ffc : ;",
            "A=0x7ffd : ALL=limited, SELF=limited ;",
            "B=0x7ffe : ALL=limited ;",
            "default=0x7fff : ALL=full, SELF=full ;",
        ]
    );
    assert_eq!(rules(""), ["Default=0x7fff : ALL=limited, SELF=full ;"]);
}

#[test]
fn a_wrong_file_changes_nothing_and_names_the_line_and_the_word() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.load(CLEAN).unwrap();
    let before = policy.everything();
    for (wrong, saying) in [
        ("A=1 :\n192.0.2.1=ful;", r#"line 3: "ful" is not a membership"#),
        ("A=1 : 192.0.2.256;", r#"line 2: "192.0.2.256" is not a port; write an IP address"#),
        ("A=1 : 0x1001;", r#"line 2: "0x1001" is not a port"#),
        ("A=1 : ALL SELF;", r#"line 2: "SELF" follows "ALL" with no comma"#),
        ("A=1 : ALL=;", r#"line 2: "ALL" has no value"#),
        ("A=1 : ,=full;", r#"line 2: "=" has nothing before it"#),
        ("A=0x8000 : ;", r#"line 2: "0x8000" is not a partition key"#),
        ("A=0x10001 : ;", r#"line 2: "0x10001" is not a partition key"#),
        ("A=1, defmembre=full : ;", r#"line 2: "defmembre" is not a flag"#),
        ("A=1, defmember=all : ;", r#"line 2: "all" is not a membership"#),
        ("A=1 ALL;", r#"line 2: "A" starts a rule that has no ":""#),
        ("A=1 : ALL,\nSELF", r#"line 2: "A" starts a rule that does not end with ";""#),
        ("A=1 : ALL\nB=2 : ALL;", r#"line 3: ":" is not an IPv6 address; does the rule of line 2"#),
        ("A=1 : ALL\nB=2:ALL;", r#"line 3: "2:ALL" is not an IPv6 address; does the rule"#),
        ("A\u{1b}=1 : ;", "line 2: \"A\u{1b}\" is no name"),
    ] {
        assert_refused(policy.load(&format!("Good=9 : ALL ;\r\n{wrong}")), saying);
    }
    assert_eq!(policy.everything(), before);
}

#[test]
fn a_job_is_in_the_partition_that_it_names_else_that_of_its_id_else_the_default() {
    let host = Host::new();
    let settings = host.settings(CARD).manager([192, 0, 2, 4].into());
    let mut policy = Policy::open(&settings, CARD).unwrap();
    policy.create(JobSpec::new(1)).unwrap();
    policy.create(JobSpec::new(0x42)).unwrap();
    assert_refused(policy.create(JobSpec::new(2).partition("storage")), "there is no partition");
    assert_eq!(seen_by(&policy, 0x42), [Some(Full); 4]);

    policy.load(CLEAN).unwrap();
    policy.create(JobSpec::new(2).partition("storage")).unwrap();
    policy.create(JobSpec::new(3).partition("0x8042")).unwrap();
    for job in [2, 3, 0x42] {
        assert_eq!(seen_by(&policy, job), [Some(Full), Some(Limited), None, None]);
    }
    assert_eq!(seen_by(&policy, 1), [Limited, Limited, Limited, Full].map(Some));

    policy.load("X=1 : 192.0.2.4=limited, SELF=full, ALL=full; X=5 : ;").unwrap();
    assert_eq!(seen_by(&policy, 1), [Full, Full, Full, Limited].map(Some));
    assert_eq!([2, 3].map(|job| seen_by(&policy, job)), [[None; 4]; 2]);
    assert_refused(policy.create(JobSpec::new(4).partition("x")), "several partitions");
}

#[test]
fn a_configured_file_that_is_missing_closes_all_and_one_that_is_wrong_changes_nothing() {
    let host = Host::new();
    let file = host.path("partitions.conf");
    let start = || Policy::open(&host.settings(CARD).partitions(&file), CARD).unwrap();
    let table = CLEAN.parse().unwrap();
    for (text, expected, warning) in [
        (Some("A"), &Partitions::Closed, Some("all partitions are closed")),
        (Some(CLEAN), &table, None),
        (Some("A"), &table, Some("line 1: \"A\" starts a rule")),
        (None, &Partitions::Closed, Some("No such file")),
    ] {
        text.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text)).unwrap();
        let policy = start();
        assert_eq!(policy.partitions(), expected);
        assert_eq!(policy.warning().is_some(), warning.is_some());
        assert!(policy.warning().unwrap_or("").contains(warning.unwrap_or("")));
    }
    let mut policy = host.start(CARD);
    policy.create(JobSpec::new(1)).unwrap();
    assert_eq!(seen_by(&policy, 1), [None; 4]);
}

#[test]
fn a_devices_rules_join_two_members_exactly_when_one_is_full() {
    let kinds = [None, Some(Limited), Some(Full)];
    let [own, listed, stranger] = [1, 2, 3].map(|host| std::net::IpAddr::from([192, 0, 2, host]));
    for case in 0..27 {
        let [everyone, ours, theirs] = [1, 3, 9].map(|digit| kinds[case / digit % 3]);
        let named = [(own, ours), (listed, theirs)].into_iter();
        let named = named.filter_map(|(ip, kind)| Some((ip, kind?))).collect();
        let rules = Members { everyone, listed: named }.rules(own);
        for (peer, kind) in [(own, ours), (listed, theirs), (stranger, None)] {
            let rule = |ip| rules.iter().find(|rule| rule.0 == ip).map(|rule| rule.1);
            let pair = (ours.or(everyone), kind.or(everyone));
            let expected = matches!(pair, (Some(Full), Some(_)) | (Some(_), Some(Full)));
            assert_eq!(rule(Some(peer)).or(rule(None)).unwrap_or(false), expected, "{case}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_refused_at_one_of_its_words_or_reads_back_the_same(
        text in "([aBé7]?(=[0-3])?(,ipoib)?[:\n]((ALL|self|::1|10.0.0.1)(=full)?[,\n=]?){0,3}[;;;#]){0,3}",
    ) {
        match text.parse::<Partitions>() {
            Ok(table) => prop_assert_eq!(rules(&text).concat().parse(), Ok(table)),
            Err(mistake) => {
                prop_assert!(text.lines().nth(mistake.line - 1).unwrap().contains(&mistake.word));
            }
        }
    }
}
