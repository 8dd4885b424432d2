//! Each header's fields, and the line that a person reads.

use super::*;

const RUD: &str = "1180ffff 00000010 00010002";
/// A standard request, after its opcode and flags.
const STANDARD: &str = "0001 02000003 f004f005 0000000600000007 00000008 000000090000000a
    ffffc00b0000000c 0000000d";
const PLACE: &str = "ri_generation=2 job_id=3 pid_on_fep=4 resource_index=5";

/// Each packet, with a header of it written as `name=hex` in wire order.
#[track_caller]
fn assert_fields(key: &str, cases: &[(impl AsRef<str>, impl AsRef<str>)]) {
    let frames = Vec::from_iter(cases.iter().map(|(packet, _)| UDP.frame(packet.as_ref())));
    let text = decode(&pcap(&frames), "--json").text();
    assert_eq!(text.lines().count(), cases.len());
    for (line, (_, fields)) in text.lines().zip(cases) {
        // As text, since a `Value` holds no number of more than 64 bits.
        let member = |field: &str| {
            let (name, value) = field.split_once('=').unwrap();
            format!("\"{name}\":{}", u128::from_str_radix(value, 16).unwrap())
        };
        let members = Vec::from_iter(fields.as_ref().split_whitespace().map(member)).join(",");
        assert!(line.contains(&format!("\"{key}\":{{{members}}}")), "{line}\nlacks {members}");
        assert!(!line.contains("error"), "{line}");
        assert!(key == "tss" || line.contains("\"bytes_left_over\":0,"), "{line}");
    }
}

#[test]
fn every_pds_type_shows_its_fields_and_no_reserved_bit() {
    let request = "next_hdr=0 retx=1 ar=0 syn=0 clear_psn_offset=fffe psn=3 spdcid=4 dpdcid=5";
    let opening = "retx=0 ar=1 syn=1 clear_psn_offset=2 psn=3 spdcid=4 pdc_info=9 psn_offset=abc";
    let ack = "m=1 retx=0 p=0 req=2 ack_psn_offset=2 cack_psn=3 spdcid=4 dpdcid=5";
    let sack = "cc_flags=f mpr=8 sack_psn_offset=6 sack_bitmap=8000000000000007";
    let with_sack = |start: &str, kind: &str, state: &str| {
        format!("{start}0002 00000003 00040005 {kind}f080006 8000000000000007 {state}")
    };
    let nack = "next_hdr=0 m=0 retx=1 nt=1 nack_code=d vendor_code=2 nack_psn=3 spdcid=4 dpdcid=5";
    let long = "0123456789abcdef0011223344556677";
    #[rustfmt::skip]
    let cases: [(String, String); 17] = [
        ("1073fffe 00000003 00040005".into(), format!("type=2 {request}")),
        ("180c0002 00000003 00049abc".into(), format!("type=3 next_hdr=0 {opening}")),
        ("207fffff 00000009".into(), "type=4 next_hdr=0 retx=1 pkt_id=9".into()),
        ("2820ffff 00000009".into(), "type=5 next_hdr=0 m=1 retx=0 pkt_id=9".into()),
        ("307fffff".into(), "type=6 next_hdr=0".into()),
        ("38250002 00000003 00040005".into(), format!("type=7 next_hdr=0 {ack}")),
        ("381a0002 00000003 00040005".into(),
            "type=7 next_hdr=0 m=0 retx=1 p=1 req=1 probe_opaque=2 cack_psn=3 spdcid=4 dpdcid=5".into()),
        ("38640002 00000003 00040005 00000009".into(), format!("type=7 next_hdr=0 {ack} expected_psn=9")),
        ("3ca40002 00000003 00040005 04020100 00000009".into(),
            format!("type=7 next_hdr=9 {ack} start_psn_method=1 expected_psn=9")),
        (with_sack("4024", "0", "0009 8a 00000b 000c"), format!("type=8 next_hdr=0 {ack} cc_type=0 {sack}
            service_time=9 rc=1 rcv_cwnd_pend=a rcvd_bytes=b ooo_count=c")),
        (with_sack("4024", "1", "000009 ffffff 000c"),
            format!("type=8 next_hdr=0 {ack} cc_type=1 {sack} credit=9 ooo_count=c")),
        (with_sack("4824", "e", long), format!("type=9 next_hdr=0 {ack} cc_type=e {sack} ccx_state={long}")),
        ("501f0d02 00000003 00040005 00000006".into(), format!("type=a {nack} payload=6")),
        ("5b280002 00000003 00040005 00000006".into(),
            "type=b ctl_type=6 isrod=1 retx=0 ar=1 syn=0 probe_opaque=2 psn=3 spdcid=4 dpdcid=5 payload=6".into()),
        (format!("60180d02 00000003 00040005 00000006 3{}", &long[1..]),
            format!("type=c {nack} payload=6 nccx_type=3 nccx_state={long}")),
        ("6810fffe 00000003 00040005 06000007".into(), format!("type=d {request} ccc_id=6 credit_target=7")),
        ("700c0002 00000003 00049abc 06000007".into(),
            format!("type=e next_hdr=0 {opening} ccc_id=6 credit_target=7")),
    ];
    assert_fields("pds", &cases);
}

#[test]
fn every_ses_header_shows_its_fields() {
    let first = format!("ver=0 dc=1 ie=0 rel=1 hd=1 eom=0 som=1 message_id=1 {PLACE}");
    let later = format!("ver=1 dc=0 ie=1 rel=0 hd=0 eom=1 som=0 message_id=1 {PLACE}");
    let short = |hd| format!("ver=0 dc=0 ie=0 rel=0 hd={hd} eom=1 som=1 request_length=1 {PLACE}");
    let (offset, bits) = ("buffer_offset=600000007", "match_bits=90000000a");
    let data = "header_data=ffffc00b0000000c request_length=d";
    let small = "c001 02000003 f004f005 0000000600000007";
    let medium =
        |flags| format!("1100ffff 00000010 00010002 01{flags} {small} 00000008 000000090000000a");
    #[rustfmt::skip]
    let cases: [(String, String); 10] = [
        (format!("{RUD} c52d {STANDARD}"), format!("opcode=5 {first} {offset} initiator=8 {bits} {data}")),
        (format!("{RUD} 3152 {STANDARD}"), format!("opcode=31 {later} {offset} initiator=8 {bits}
            payload_length=b message_offset=c request_length=d")),
        (format!("{RUD} 0b2d {STANDARD}"),
            format!("opcode=b {first} initiator_token=6 target_token=7 initiator=8 {bits} {data}")),
        (format!("{RUD} 0c2d {STANDARD}"),
            format!("opcode=c {first} {offset} initiator=8 initiator_token=9 target_token=a {data}")),
        (format!("1080ffff 00000010 00010002 0203 {small}"), format!("opcode=2 {} {offset}", short(0))),
        (medium("03"), format!("opcode=1 {} {offset} initiator=8 {bits}", short(0))),
        (medium("07"), format!("opcode=1 {} header_data=600000007 initiator=8 {bits}", short(1))),
        ("2a000000 00000009 41620001 02000003 00000004".into(), "list=1 opcode=1 ver=1 return_code=22
            message_id=1 ri_generation=2 job_id=3 modified_length=4".into()),
        ("2a800000 00000009 02010001 ff000003 0004e005 00000006 00000007".into(),
            "list=0 opcode=2 ver=0 return_code=1 response_message_id=1 job_id=3 read_request_message_id=4
            payload_length=2005 modified_length=6 message_offset=7".into()),
        ("2b000000 00000009 0201e001 ff000003 00000004".into(),
            "list=0 opcode=2 ver=0 return_code=1 payload_length=2001 job_id=3 original_request_psn=4".into()),
    ];
    assert_fields("ses", &cases);
}

#[test]
fn each_extension_follows_the_opcodes_that_have_it() {
    let request = |opcode, extension: &str| format!("{RUD} {opcode}03 {STANDARD} {extension}");
    let sum = "atomic_opcode=2 datatype=7 sem_ctrl=c7";
    assert_fields("atomic", &["03", "04", "0d", "0e"].map(|op| (request(op, "0207c7ff"), sum)));
    assert_fields("atomic", &[(request("11", "00010002 0207c700"), sum), (request("01", ""), "")]);
    assert_fields("sync", &[(request("10", "00010002"), "group=1 count=2")]);

    let (compare, swap) = ("f".repeat(32), format!("8{:031}", 1));
    let two_operands = ["0d", "13"].map(|op| {
        let fields =
            format!("atomic_opcode={op} datatype=9 sem_ctrl=0 compare={compare} swap={swap}");
        (request("04", &format!("{op}090000 {compare} {swap}")), fields)
    });
    assert_fields("atomic", &two_operands);

    let extension = "00000001 02003004 0000000000000005 8000000000000006";
    let fields = "eager_length=1 read_ri_generation=2 read_pid_on_fep=3 read_resource_index=4
        read_offset=5 read_memory_key=8000000000000006";
    assert_fields("rendezvous", &["06", "0a"].map(|op| (request(op, extension), fields)));
}

#[test]
fn of_an_encrypted_packet_only_the_clear_header_is_shown() {
    let cases = [
        (
            "08000001 1dc074e500000023 6c2cfdb3",
            "type=1 sp=0 an=0 sdi=1 epoch=1dc0 counter=74e500000023",
        ),
        ("0f000001 00000002 0003000000000004", "type=1 sp=1 an=1 sdi=1 ssi=2 epoch=3 counter=4"),
    ];
    assert_fields("tss", &cases);
    let line = &decoded(&pcap(&[UDP.frame(cases[0].0)]), "")[0];
    assert_eq!((line["crc"].as_str(), line["pds"].to_string()), (Some("none"), "{}".into()));
}

#[test]
fn an_undefined_or_unfinished_header_is_an_error_that_names_it() {
    let cases = [
        ("00000000".into(), "PDS type 0 is undefined"),
        ("78000000".into(), "PDS type 15 is undefined"),
        ("33800000".into(), "next header 7 is undefined"),
        (String::new(), "it ends inside its PDS header"),
        (RUD.into(), "it ends inside its SES header"),
        (format!("{RUD} 0603 {STANDARD}"), "it ends inside its rendezvous header"),
        (format!("{RUD} 0303 {STANDARD} 0d070000"), "it ends inside its atomic header"),
    ];
    let lines = decoded(&pcap(&cases.each_ref().map(|(packet, _)| UDP.frame(packet))), "");
    assert_eq!(column(&lines, "/error"), Value::from_iter(cases.map(|(_, error)| error)));
}

#[test]
fn the_readable_line_names_codes_and_works_out_psns() {
    let refusal = "42020001 ffffffff 00040005 00080002 0000000000000005 0000000000000000
        01240001 00000007 00000000";
    let frames = [
        UDP.frame(SEND),
        Way { is_ipv6: true, dscp: 46, ..UDP }.frame(refusal),
        Way { port: None, ..UDP }.frame("50001a00 00000003 00040005 00000000"),
        UDP.frame("5a080000 00000003 00040005 00000000"),
        UDP.frame(&format!("{RUD} 3203 {STANDARD}")),
        UDP.frame(&format!("{RUD} 0403 {STANDARD} 0c110000")),
        UDP.frame("50000c00 00000003"),
    ];
    let text = decode(&pcap(&frames), "").text();
    let lines = Vec::from_iter(text.lines());
    assert_eq!(
        lines[..3],
        [
            "1 01:02:03.000045000 10.0.0.1:48879 > 10.0.0.2:4793 ROD_REQ ar syn clear_psn=16909059 \
             psn=16909060 spdcid=17 start_psn=16909053 | SEND dc rel eom som message_id=4660 \
             ri_generation=1 job_id=7 pid_on_fep=9 resource_index=10 buffer_offset=0x20 \
             initiator=0xb match_bits=0x1122334455667788 request_length=3 | 3 bytes",
            "2 01:02:03.000045000 [2001:db8::1]:48879 > [2001:db8::2]:4793 dscp=46 ACK_CC req=clear \
             ack_psn=0 cack_psn=4294967295 spdcid=4 dpdcid=5 mpr=8 sack_psn=1 sack_bitmap=0x5 | \
             RESPONSE DROPPED message_id=1 job_id=7 modified_length=0",
            "3 01:02:03.000045000 10.0.0.1 > 10.0.0.2 entropy=48879 NACK RCVR_INFER_LOSS nack_psn=3 \
             spdcid=4 dpdcid=5",
        ]
    );
    let parts = [
        " CONTROL CLOSE ar psn=3 ",
        "| SRD_READ ",
        " WRITE f16",
        " NACK nack_code=0x0c nack_psn=3 [it ends inside its PDS header]",
    ];
    for (line, part) in lines[3..].iter().zip(parts) {
        assert!(line.contains(part), "{line}");
    }
    assert_eq!(lines.len(), frames.len());
}
