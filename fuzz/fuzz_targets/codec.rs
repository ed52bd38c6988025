#![no_main]

use nebula_wire::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(message) = Message::decode_as(bytes, MIN_CLIENT_VERSION) {
        read_nested(&message);
    }
    if let Ok(message) = Message::decode(bytes) {
        read_nested(&message);
        // Replacing invalid UTF-8 can make a string too long for its length field.
        let Ok(encoded) = message.to_vec() else { return assert!(bytes.len() > usize::from(u16::MAX) / 3) };
        assert_eq!(Message::decode(&encoded).expect("it decodes").to_vec().expect("it encodes"), encoded);
    }
});

/// Does what a receiver would with the parts that `decode` leaves in their wire form.
fn read_nested(message: &Message) {
    let read_maps =
        |blob| MapSection::from_blob(blob).map(|maps| maps.iter().flat_map(|map| map.ops.iter()).count());
    let _ = match message {
        Message::WorldState(batch) | Message::GhostState(batch) => {
            Ok(batch.entries.iter().map(check_entry).sum())
        }
        Message::EntitySpawn(spawn) | Message::GhostSpawn(spawn) => SyncChunks::from_blob(spawn.state)
            .and(AudienceSets::from_blob(spawn.audience_sets))
            .and(read_maps(spawn.maps.0)),
        Message::EntityMaps(maps) | Message::GhostMaps(maps) => read_maps(maps.maps.0),
        Message::EntityState(sync) => SyncChunks::from_blob(sync.chunks).map(|chunks| chunks.iter().count()),
        Message::OwnerState(state) => {
            ServerEvents::from_blob(state.events).map(|events| events.iter().count())
        }
        Message::Batch(batch) => Ok(batch.iter().filter(|inner| Message::decode(inner).is_ok()).count()),
        _ => Ok(0),
    };
}

/// An entry applies, and its protocol-29 form reads to the last byte. Returns the size of that.
fn check_entry(entry: RawEntry) -> usize {
    entry.apply(&mut Transform::default());
    let mut downgraded = Vec::new();
    Writer::append(&mut downgraded, |w| entry.write_for(MIN_CLIENT_VERSION, w)).expect("it encodes");
    let mut reader = Reader::with_version(&downgraded, MIN_CLIENT_VERSION);
    reader.get::<RawEntry>().expect("it decodes").apply(&mut Transform::default());
    assert!(reader.remaining().is_empty());
    downgraded.len()
}
