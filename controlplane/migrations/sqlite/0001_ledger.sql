-- One row. Every transaction starts by advancing it, so a deposed leader can write nothing.
CREATE TABLE leadership (
    term bigint NOT NULL,
    commit_number bigint NOT NULL,
    leader_id text,
    leader_address text
);
CREATE UNIQUE INDEX leadership_has_one_row ON leadership (term IS NULL);
INSERT INTO leadership VALUES (0, 0, NULL, NULL);

-- Single values, as JSON: the world, and the next free id.
CREATE TABLE settings (
    name text NOT NULL PRIMARY KEY,
    value text NOT NULL
);

CREATE TABLE workers (
    id text NOT NULL PRIMARY KEY,
    incarnation bigint NOT NULL,
    worker_index integer NOT NULL,
    pool text NOT NULL,
    node text,
    udp text NOT NULL,
    probe text,
    ready boolean NOT NULL,
    draining boolean NOT NULL,
    at_capacity boolean NOT NULL,
    wide_entities boolean NOT NULL,
    incompatible text,
    shadow_port integer,
    shadow text,
    next_shadow text,
    restoring text,
    heartbeat_at text,
    expires_at text
);

CREATE TABLE gateways (
    id text NOT NULL PRIMARY KEY,
    incarnation bigint NOT NULL,
    probe text,
    draining boolean NOT NULL
);

CREATE TABLE container_leases (
    container_id text NOT NULL PRIMARY KEY,
    owner_node text,
    target_node text,
    epoch bigint NOT NULL,
    state text NOT NULL CHECK (state IN ('assigning', 'active', 'draining', 'orphaned')),
    seeded boolean NOT NULL,
    reason text NOT NULL,
    manual boolean NOT NULL,
    quarantined boolean NOT NULL,
    -- A runtime container's scope, which is empty for the public world, and what it is, as JSON.
    scope text,
    definition text,
    retiring boolean NOT NULL
);

CREATE TABLE scopes (
    key text PRIMARY KEY,
    state text NOT NULL CHECK (state IN ('restoring', 'active', 'retiring'))
);

-- A heartbeat renews all of a worker's leases with one write.
CREATE VIEW leases AS
SELECT container_id, owner_node, epoch, state, heartbeat_at, expires_at, target_node, reason, scope
FROM container_leases LEFT JOIN workers ON workers.id = owner_node;

CREATE TABLE sessions (
    identity text NOT NULL PRIMARY KEY,
    client_id text NOT NULL,
    generation bigint NOT NULL,
    gateway text,
    claim text NOT NULL,
    reclaimed boolean NOT NULL,
    reserved_worker text,
    released_at bigint
);

-- The game's back end. Times are Unix seconds.
CREATE TABLE api_tokens (
    name text NOT NULL PRIMARY KEY,
    digest text NOT NULL,
    scopes text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint
);

CREATE TABLE bans (
    identity text NOT NULL PRIMARY KEY,
    reason text NOT NULL,
    banned_by text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint
);

CREATE TABLE live_settings (
    name text NOT NULL PRIMARY KEY,
    value text NOT NULL
);

CREATE TABLE commands (
    id text NOT NULL PRIMARY KEY,
    sequence bigint NOT NULL,
    target text NOT NULL,
    command text NOT NULL,
    args text,
    digest text NOT NULL,
    state text NOT NULL CHECK (state IN ('pending', 'applied', 'rejected', 'expired')),
    reason text,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
