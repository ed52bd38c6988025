-- Saved entities. A row that has a holder is in play on that incarnation of a worker.
CREATE TABLE entities (
    key text PRIMARY KEY,
    net_id bigint NOT NULL,
    epoch bigint NOT NULL,
    tick bigint NOT NULL,
    holder text,
    deleted boolean NOT NULL,
    prefab text NOT NULL,
    name text,
    carrier bigint,
    x double precision NOT NULL,
    y double precision NOT NULL,
    z double precision NOT NULL,
    scope text NOT NULL,
    container text,
    state bytea NOT NULL,
    saved_at timestamptz NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX entities_by_net_id ON entities (net_id);
CREATE INDEX entities_by_name ON entities (name) WHERE name IS NOT NULL;
CREATE INDEX entities_by_container ON entities (container) WHERE container IS NOT NULL;
CREATE INDEX entities_aboard ON entities (carrier) WHERE carrier IS NOT NULL;
CREATE INDEX entities_in_play ON entities (holder) WHERE holder IS NOT NULL;
CREATE INDEX entities_deleted ON entities (tick) WHERE deleted;

-- Fields that are loaded on demand.
CREATE TABLE entity_parts (
    key text,
    field text,
    value bytea NOT NULL,
    PRIMARY KEY (key, field)
);

-- One row, which does for saves what `leadership` does for the ledger. Being apart, neither waits for the other.
CREATE TABLE entity_fence (
    term bigint NOT NULL,
    writes bigint NOT NULL
);
CREATE UNIQUE INDEX entity_fence_has_one_row ON entity_fence ((true));
INSERT INTO entity_fence VALUES (0, 0);
