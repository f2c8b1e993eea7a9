use memcreep_format::{Device, Failure, Kind, Process, SiteId};

use super::*;
use crate::analysis::device_state::Held;
use crate::analysis::evidence::{judged, looping, recording, site};

const GIB: u64 = 1 << 30;

/// The cause of a failed request for one GiB on a card of 16, once `change` has said how that was used.
fn cause(ranks: &[Rank], change: impl FnOnce(&mut Device)) -> &'static str {
    let memory = Memory::Cuda(0);
    let mut device = Device { capacity: Some(16 * GIB), outside: Some(GIB / 2), ..Device::empty(memory) };
    (device.allocated, device.reserved) = (15 * GIB, 15 * GIB);
    change(&mut device);
    let live = vec![Held { site: SiteId(0), kind: Kind::Tensor, bytes: device.allocated, stack: site(3, []).stack }];
    let failure = Some(Failure { by_driver: true, ..Failure::new(memory, GIB) });
    let state =
        DeviceState { process: Process::default(), time: 0.0, device, usage: Default::default(), live, failure };
    let job =
        Devices { states: &[state], launches: &[], ranks, inventories: &[], ending: None, names: &Names::default() };
    job.post_mortem().unwrap().cause.name()
}

#[test]
fn each_way_of_filling_a_card_has_its_cause() {
    assert_eq!(cause(&[], |_| {}), "peak");
    assert_eq!(cause(&[], |it| it.allocated = 9 * GIB), "fragmentation");
    assert_eq!(cause(&[], |it| (it.allocated, it.reserved) = (GIB, GIB)), "driver");
    assert_eq!(
        cause(&[], |it| (it.allocated, it.reserved, it.outside) = (3 * GIB, 3 * GIB, Some(13 * GIB))),
        "other-process"
    );
    assert_eq!(cause(&[], |it| (it.allocated = GIB, it.set_pool("tensorflow", 15 * GIB, GIB)).1), "preallocation");
}

#[test]
fn a_leak_is_the_cause_only_if_it_took_the_room() {
    let with_leak = |mib: u32| {
        let mut training = looping(10, [0.0, 9.0], (0..10).map(|epoch| epoch * mib));
        training.timeline.sites.values_mut().for_each(|site| site.memory = Memory::Cuda(0));
        cause(&judged(&[recording([training])]).ranks, |_| {})
    };
    assert_eq!([with_leak(500), with_leak(5)], ["leak", "peak"]);
}
