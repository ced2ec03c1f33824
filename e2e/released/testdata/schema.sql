-- The keys that peers load. They stay when their things go.
create table keys (row_number int, n int8, name text, token uuid, active bool, day date, digest bytea, tenant text);
insert into keys values
	(1, -9007199254740993, 'İI,É\ one', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', true, '2024-02-29', 'one', 'a,{b}\'),
	(2, 2, 'two', '00000000-0000-0000-0000-000000000002', false, '2024-01-02', 'two', 'b'),
	(3, 3, 'Three', '00000000-0000-0000-0000-000000000003', false, '2024-01-03', 'three', 'c');

create table things (like keys, value text, partition text generated always as ('tenant:' || tenant) stored);
insert into things select *, gen_random_uuid() from keys where row_number < 3;
