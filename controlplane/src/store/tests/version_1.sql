-- Rows as schema version 1 was written. Every later build must load them.
UPDATE leadership SET term = 1, commit_number = 1;
INSERT INTO settings VALUES
    ('version', '31622400000001'),
    ('next_id', '262145'),
    ('world', '{"containers":[{"id":"hangar","center":[0,5,0],"size":[40,10,40],"spawn":true}]}');
INSERT INTO workers VALUES
    ('w1', 4294967295, 1, 'default', 'node-1', '[::1]:7100', '127.0.0.1:9100', true, false, false, true, NULL,
     7101, 'w2', NULL, '[{"incarnation":5,"index":3,"wasWard":true}]', NULL, NULL);
INSERT INTO gateways VALUES ('g1', 7, NULL, true);
INSERT INTO container_leases VALUES
    ('hangar', 'w1', NULL, 3, 'active', true, 'it''s "quiet"', false, false, NULL, NULL, false),
    ('rt_7', NULL, NULL, 1, 'orphaned', false, '', false, false, 'dungeon/a', '{"part":"crypt"}', true);
INSERT INTO scopes VALUES ('dungeon/a', 'retiring');
INSERT INTO sessions VALUES ('ada', '18446744073709551615', 2, 'g1', '9', true, 'w1', NULL);
INSERT INTO api_tokens VALUES ('shop', 'ab12', 'commands,read', 1800000000, NULL);
INSERT INTO bans VALUES ('eve', 'cheating', 'shop', 1800000000, 1800000060);
INSERT INTO live_settings VALUES ('damage', '12.5');
INSERT INTO commands VALUES
    ('order-1', 1887436800000000, 'player:ada', 'Heal', '{"amount":5}', 'cd34', 'pending', NULL, 1800000000, 1802592000);
