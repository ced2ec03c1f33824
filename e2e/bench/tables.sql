-- Beside the example server's tables: rows with a key of each other type.
set local search_path = fanin_example;
create table accounts as
select id, org_id, email, md5(email)::uuid as token from users where id <= 20000;
create unique index on accounts (email);
create unique index on accounts (token);
create unique index on accounts (org_id, id);
analyze accounts;

-- Nothing may start in the background during a round.
alter table users set (autovacuum_enabled = false);
alter table posts set (autovacuum_enabled = false);
alter table comments set (autovacuum_enabled = false);
alter table accounts set (autovacuum_enabled = false);
