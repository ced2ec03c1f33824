-- The example server's rows, with authors and orgs scattered by multiplication.
create table orgs as
select id, 'org ' || id as name
from generate_series(1::int8, 1000) id;

create table users as
select id, 'user ' || id as name, 'user' || id || '@example.com' as email,
	case when id % 5 = 0 then 'pro' else 'free' end as plan, id * 613 % 1000 + 1 as org_id
from generate_series(1::int8, 100000) id;

create table posts as
select id, id * 48271 % 100000 + 1 as author_id, 'post ' || id as title
from generate_series(1::int8, 100000) id;

create table comments as
select id, (id + 2) / 3 as post_id, id * 69621 % 100000 + 1 as author_id, 'comment ' || id as body
from generate_series(1::int8, 300000) id;

-- Rows with a key of each other type.
create table accounts as
select id, org_id, email, md5(email)::uuid as token from users where id <= 20000;

alter table orgs add primary key (id);
alter table users add primary key (id);
alter table posts add primary key (id);
create index on comments (post_id);
create unique index on accounts (email);
create unique index on accounts (token);
create unique index on accounts (org_id, id);

-- Nothing may start in the background during a round.
alter table orgs set (autovacuum_enabled = false);
alter table users set (autovacuum_enabled = false);
alter table posts set (autovacuum_enabled = false);
alter table comments set (autovacuum_enabled = false);
alter table accounts set (autovacuum_enabled = false);
analyze orgs, users, posts, comments, accounts;
