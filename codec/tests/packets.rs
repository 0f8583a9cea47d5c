//! Packets come back as they were written, and no bytes can make a checked one misbehave.

use starplane_codec::{Envelope, Head, Packet, PacketError, PacketWriter};

const HEAD: Head = Head {
    verb: "ingest",
    to: "sigint",
    id: 1,
    epoch: 2,
    generation: 3,
    deadline_ms: 4,
    restricted: true,
};

fn written(envelopes: &[Envelope]) -> Vec<u8> {
    let mut writer = PacketWriter::default();
    envelopes.iter().for_each(|&envelope| writer.push(envelope));
    writer.finish(HEAD)
}

#[test]
fn a_packet_is_read_in_place_at_any_alignment() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..300).map(|_| random.u8(..)).collect();
    for shift in 0..200 {
        let mut envelope = |_| {
            let [dataset, key, note, payload] =
                [2, 9, 3, 300].map(|most| &noise[..random.usize(..most)]);
            Envelope { trace: random.u64(..), dataset, key, note, payload }
        };
        let envelopes: Vec<_> = (0..shift % 7).map(&mut envelope).collect();
        let frame =
            bytes::Bytes::from([vec![0; shift], written(&envelopes)].concat()).slice(shift..);
        let packet = Packet::check(frame.clone()).unwrap();
        assert_eq!(packet.head(), HEAD);
        assert!(packet.envelopes().map(|it| it.0).eq(envelopes));
        assert!(packet.envelopes().all(|(it, place)| std::ptr::eq(it.payload, place.of(&frame))));
    }
}

#[test]
fn every_truncation_is_refused_and_every_flipped_byte_is_refused_or_harmless() {
    let envelope = Envelope { trace: 9, dataset: b"chat", key: b"key", note: b"", payload: b"{}" };
    let frame = written(&[envelope; 3]);
    assert!((0..frame.len()).all(|length| Packet::check(frame[..length].to_vec().into()).is_err()));
    for (position, change) in (0..frame.len()).flat_map(|at| (1..=255).map(move |it| (at, it))) {
        let mut damaged = frame.clone();
        damaged[position] ^= change;
        match Packet::check(damaged.into()) {
            Err(error) => {
                assert_eq!(matches!(error, PacketError::Version(_)), (6..8).contains(&position))
            }
            Ok(packet) => {
                let bytes = packet
                    .envelopes()
                    .map(|(it, _)| it.key.len() + it.note.len() + it.payload.len());
                assert!(bytes.sum::<usize>() + packet.head().verb.len() < 2 * frame.len());
            }
        }
    }
}
