//! The registry: every message, by its id.

use crate::*;

macro_rules! messages {
    ($($id:literal $name:ident($body:ty),)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum MessageId {
            $($name = $id,)*
        }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Message<'a> {
            $($name($body),)*
        }

        impl<'a> Message<'a> {
            pub fn id(&self) -> MessageId {
                match self {
                    $(Self::$name(_) => MessageId::$name,)*
                }
            }
        }

        impl<'a> Wire<'a> for Message<'a> {
            fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
                match r.get::<u8>()? {
                    $($id => r.get().map(Self::$name),)*
                    unknown => Err(DecodeError::UnknownMessage(unknown)),
                }
            }

            fn write(&self, w: &mut Writer<'_>) {
                match self {
                    $(Self::$name(body) => w.put::<u8>(&$id).put(body),)*
                };
            }
        }
    };
}

messages! {
    1 Hello(Hello),
    2 Welcome(Welcome),
    3 Ping(Ping),
    4 Pong(Pong),
    5 JoinStatus(JoinStatus),
    6 JoinRejected(JoinRejected),
    7 GatewayDraining(GatewayDraining),
    8 SessionReplaced(SessionReplaced),
    9 Kicked(Kicked),
    10 EntitySpawn(EntitySpawn<'a>),
    11 EntityDespawn(EntityDespawn),
    12 EntityVars(EntityVars<'a>),
    13 EntityRpc(EntityRpc<'a>),
    14 WorldState(StateBatch<'a>),
    15 OwnerState(OwnerState<'a>),
    16 ContainerOwnership(ContainerOwnership),
    17 EntityState(EntitySync<'a>),
    18 Batch(List<'a, &'a [u8], u16>),
    19 InstancePrepare(InstancePreparation),
    20 ClientInput(ClientInput<'a>),
    21 ServerRpc(EntityRpc<'a>),
    22 InstanceReady(InstancePreparation),
    23 ClientFocusHint(FocusHint),
    24 Goodbye(()),
    25 DriveInput(DriveInput<'a>),
    26 FarEntities(FarEntities),
    27 Portals(Portals),
    28 PortalLinks(PortalLinks),
    29 PortalWarm(PortalWarm),
    30 SpawnPlayer(SpawnPlayer),
    31 DespawnPlayer(DespawnPlayer),
    32 EndSession(EndSession),
    33 InterestSubscribe(InterestSubscribe),
    34 InterestResync(InterestResync),
    35 EntityRedirect(EntityRedirect),
    36 EntityForget(EntityForget),
    37 SyncAudience(SyncAudience<'a>),
    38 EntityMaps(EntityMaps<'a>),
    39 KickPlayer(KickPlayer),
    40 GhostSpawn(EntitySpawn<'a>),
    41 GhostState(StateBatch<'a>),
    42 GhostVars(EntityVars<'a>),
    43 GhostDespawn(EntityDespawn),
    44 AuthorityTransfer(AuthorityTransfer<'a>),
    45 ForwardInput(ClientInput<'a>),
    46 AuthorityRpc(AuthorityCall<'a>),
    47 GhostSyncState(EntitySync<'a>),
    48 WorkerMessage(WorkerMessage<'a>),
    49 AuthorityRpcReply(AuthorityCallReply),
    50 GhostMaps(EntityMaps<'a>),
    51 PortalAdjacency(PortalAdjacency),
    52 PortalHandoff(PortalHandoff),
}

impl<'a> Message<'a> {
    /// Bytes after the last field are ignored, as later protocols add fields there.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Reader::new(bytes).get()
    }

    /// Decodes what a gateway sent to a client of `version`.
    pub fn decode_as(bytes: &'a [u8], version: u16) -> Result<Self, DecodeError> {
        Reader::with_version(bytes, version).get()
    }

    /// Replaces the contents of `buf` with the message.
    pub fn encode<'b>(&self, buf: &'b mut Vec<u8>) -> Result<&'b [u8], EncodeError> {
        buf.clear();
        Writer::append(buf, |w| self.write(w))?;
        Ok(buf)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>, EncodeError> {
        let mut buf = Vec::new();
        self.encode(&mut buf)?;
        Ok(buf)
    }
}
