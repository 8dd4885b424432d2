use proptest::prelude::*;

use super::*;

#[test]
fn case_spacing_line_ends_and_a_byte_order_mark_read_the_same() {
    for text in [
        "0000:0a:00.0 hca_handle=2 pinned_bytes=2048",
        "\u{feff}0A:00.0 HCA_Handle=2 PINNED_BYTES=2k\r\n",
        "  0000:0A:00.0\thca_handle = 2\u{a0}pinned_bytes= 2KiB regions =MAX ",
        "# limits\r0a:00.0 # the card\r\n\r\n hca_handle\n=\n2\nbroker:/run/b pinned_bytes=0x800",
        "0a:00.0 hca_handle=7 pinned_bytes=2048 hca_handle=2",
    ] {
        let host = Host::new();
        let mut policy = host.start("0000:0a:00.0");
        policy.limit("/a", text).unwrap();
        assert_eq!(policy.group("/a").limits.to_string(), "hca_handle=2 pinned_bytes=2048");
    }
}

#[test]
fn keys_that_are_left_out_keep_their_values() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    policy.limit("/", "03:00.0 hca_handle=2 hca_object=2147483647 regions=1").unwrap();
    policy.limit("/", "03:00.0 regions=max hca_handle=0").unwrap();
    assert_eq!(policy.group("/").limits.to_string(), "hca_handle=0 hca_object=2147483647");
}

#[test]
fn a_wrong_line_changes_nothing_and_names_the_line_and_the_word() {
    let host = Host::new();
    let mut policy = host.start(CARD);
    let before = policy.everything();
    for (wrong, saying) in [
        ("* hca_handel=1", r#""hca_handel" is not a key; the keys are hca_handle, hca_object"#),
        ("* hca_handle=-1", r#""-1" is no value for hca_handle"#),
        ("* hca_handle=2147483648", r#""2147483648" is no value"#),
        ("* hca_handle=2K", r#""2K" is no value"#),
        ("* hca_handle=1,regions=2", r#""1,regions" is no value"#),
        ("* pinned_bytes=1.5G", r#""1.5G" is no value for pinned_bytes; write a size"#),
        ("* pinned_bytes=99999999999T", r#""99999999999T" is no value"#),
        ("* hca_handle", r#""hca_handle" has no value"#),
        ("* hca_handle=", r#""hca_handle" has no value"#),
        ("* regions=1 2", r#""2" is not followed by any KEY=N"#),
        ("mlx4_0 regions=1", r#""mlx4_0" is not this broker's device; write 0000:03:00.0, or *"#),
    ] {
        let text = format!("{CARD} endpoints=1 * regions=1\n{wrong}");
        assert_refused(policy.limit("/", &text), &format!("line 2: {saying}"));
    }
    assert_refused(policy.limit("/", "regions=1"), r#""regions" comes before any device"#);
    assert_refused(policy.limit("/", " # nothing"), "is empty");
    assert_refused(policy.limit("job:3", "* regions=1"), "there is no job 3");
    assert_eq!(policy.everything(), before);
    drop(policy);
    assert_eq!(host.start(CARD).everything(), before);
}

#[test]
fn a_group_has_one_spelling() {
    for text in
        ["/a/b:c", "a/b:c", "//a/b:c/ ", "/sys/fs/cgroup/a/b:c", "/sys/fs/cgroup/rdma/a/b:c"]
    {
        assert_eq!(text.parse::<Group>().unwrap(), Group::Cgroup("/a/b:c".into()));
    }
    assert_eq!("USER: 7".parse::<Group>().unwrap(), Group::User(7));
    for text in ["", "user:", "job:x", "uid:7", "/a/../b", &"/a".repeat(33)] {
        assert_refused(text.parse::<Group>(), "is not a group");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_is_refused_at_one_of_its_words_or_reads_back_the_same(
        text in "((regions|pinned_bytes|é) ?=?(max|0x|[0-9]{0,20}[kTµ]?)[ \n\r#=]?){0,3}",
    ) {
        match text.parse::<Limits>() {
            Ok(limits) => prop_assert_eq!(limits.to_string().parse(), Ok(limits)),
            Err(mistake) => prop_assert!(text.contains(&mistake.word)),
        }
    }
}
