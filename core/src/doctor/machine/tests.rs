use proptest::prelude::*;

use super::*;

const IN_A_NODE: &str = "\
    \0/proc/sys/kernel/osrelease\n6.12\n\
    \0/proc/sys/fs/inotify/max_user_instances\n1024\n\
    \0/proc/sys/user/max_inotify_instances\n128\n\
    \0/proc/meminfo\nMemTotal: 900 kB\nMemAvailable:   700 kB\n\
    \0/proc/self/limits\nMax processes   unlimited   unlimited   processes\n\
    \0/proc/net/if_inet6\n\
    \0/proc/self/uid_map\n   0   1000      1\n   1 100000  65536\n\
    \0/sys/fs/cgroup/cgroup.controllers\n\
    \0/proc/self/mounts\nnone /var tmpfs rw 0 0\n/dev/a /var ext4 rw,noacl 0 0\nb /var/b xfs rw 0 0\n\
    \0df\nFilesystem 1024-blocks Used Available Capacity Mounted on\n/dev/a 90 60 30 67% /var\n";

fn absent_modules(lists: &str) -> Vec<&'static str> {
    Vec::from_iter(
        Machine::from_probe(&format!("{IN_A_NODE}{lists}")).kernel.unwrap().absent_modules,
    )
}

#[test]
fn a_nodes_files_become_facts() {
    let Machine { kernel, node, .. } = Machine::from_probe(IN_A_NODE);
    let expected = Kernel {
        release: "6.12".into(),
        inotify_instances: Some(128),
        available_kib: Some(700),
        has_ipv6: true,
        ..Kernel::default()
    };
    assert_eq!(kernel, Some(expected));
    let expected = Node {
        ids: 65_537,
        controllers: Some(String::new()),
        free_kib: Some(30),
        storage: Some(("ext4".into(), "rw,noacl".into())),
    };
    assert_eq!(node, Some(expected));
}

#[test]
fn a_module_is_absent_only_if_it_is_neither_built_in_nor_loadable_nor_loaded() {
    let loaded = "\0/sys/module\nnf_tables\nip_tables\nnf_conntrack\nxt_multiport\nxt_comment\n";
    let lists = "\0modules.builtin\n/veth.ko\n\0modules.dep\n/xt_recent.ko\n/ip_vs_rr.ko\n";
    assert_eq!(absent_modules(&format!("{loaded}{lists}")), ["ip_vs"]);
    let config = "\0config\nCONFIG_VETH=y\nCONFIG_IP_VS=m\n";
    assert_eq!(absent_modules(&format!("{loaded}{config}")), ["xt_recent"]);
    assert_eq!(absent_modules(&format!("{loaded}\0config\n")), [""; 0]);
}

#[test]
fn of_two_views_the_lower_limit_counts_and_otherwise_the_nearer() {
    let view = |number| {
        let kernel = Kernel { max_processes: number, available_kib: number, ..Kernel::default() };
        Machine { kernel: Some(kernel), ..Machine::default() }
    };
    let kernel = view(Some(1)).with(view(Some(2))).with(view(None)).kernel.unwrap();
    assert_eq!((kernel.max_processes, kernel.available_kib), (Some(1), Some(2)));
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(128))]

    #[test]
    fn a_damaged_end_loses_no_fact_before_it(kept in 33..IN_A_NODE.len(), rest in "[\\x00\n 0-9]{0,40}") {
        let machine = Machine::from_probe(&format!("{}\0{rest}", &IN_A_NODE[..kept]));
        prop_assert_eq!(machine.kernel.unwrap().release, "6.12");
    }
}
