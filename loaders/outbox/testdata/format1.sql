-- fanin's invalidation outbox, format 1.
do $fanin$
declare
  watched regclass;
  member record;
  wanted text;
  found_format text;
  output_function name;
begin
  perform pg_advisory_xact_lock(hashtextextended('fanin outbox', 0));

  if to_regnamespace('"box"') is null then
    create schema "box";
  end if;
  if to_regclass('"box".fanin_outbox') is null then
    -- A null kind stands for partitions, and two null ids for all of them. There
    -- is no sequence, which would change the writer's lastval().
    create table "box".fanin_outbox (
      version smallint not null,
      written timestamptz not null default clock_timestamp(),
      kind text,
      old_id text[],
      new_id text[]
    ) with (
      autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
      autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
    );
    create index on "box".fanin_outbox (version, written);
    alter table "box".fanin_outbox replica identity full;
    comment on table "box".fanin_outbox is 'fanin outbox, format 1';
    create table "box".fanin_partitioned_kinds (kind text primary key);
  end if;
  found_format := obj_description(to_regclass('"box".fanin_outbox'), 'pg_class');
  if found_format <> 'fanin outbox, format 1' then
    raise exception 'the outbox is "%", and this release writes format 1', found_format;
  end if;

  watched := to_regclass('"users"');
  if watched is null or (select relkind not in ('r', 'p') from pg_class where oid = watched) then
    raise exception 'there is no table %; names are exact, a schema goes in Rule.Schema, and views cannot be watched', '"users"';
  end if;
  foreach wanted in array array['id'] loop
    select p.proname into output_function
    from pg_attribute a join pg_type t on t.oid = a.atttypid join pg_proc p on p.oid = t.typoutput
    where a.attrelid = watched and a.attname = wanted and a.attnum > 0 and not a.attisdropped;
    if not found then
      raise exception 'table % has no column "%"', watched, wanted;
    elsif output_function not in ('int2out', 'int4out', 'int8out', 'numeric_out', 'boolout', 'uuid_out', 'date_out',
        'textout', 'varcharout', 'bpcharout', 'nameout', 'citextout', 'enum_out') then
      raise exception 'column "%" of table % cannot be an id; use an integer, text, UUID, enum, boolean or date column', wanted, watched;
    end if;
  end loop;

  create or replace function "box".fanin_888dbb9e144fff25() returns trigger
  language plpgsql security definer set search_path = pg_catalog, pg_temp set datestyle = 'ISO'
  as $fanin_rule$
  declare
    -- The transaction's count of changes to this kind is kept in a local setting,
    -- which a rollback to a savepoint rewinds along with the outbox.
    mark text := pg_current_xact_id()::text || ' ';
    tally text := current_setting('fanin.rows_ac8caa4bd46ff7f5', true);
    recorded bigint := 0;
    whole boolean;
    was text[];
    becomes text[];
  begin
    if tally = mark || 'all' then
      return null;
    elsif starts_with(tally, mark) then
      recorded := substr(tally, length(mark) + 1)::bigint;
    end if;
    whole := tg_op = 'TRUNCATE' or recorded >= 1000;
    if not whole then
      begin
        if num_nulls(old."id") = 0 then
          was := array[concat(old."id")];
        end if;
        if num_nulls(new."id") = 0 then
          becomes := array[concat(new."id")];
        end if;
        if was is null and becomes is null then
          return null;
        end if;
      exception when others then
        -- A column has been renamed, dropped or retyped. The write goes through.
        whole := true;
        was := null;
      end;
    end if;
    insert into "box".fanin_outbox (version, kind, old_id, new_id) values (1, 'user', was, nullif(becomes, was));
    tally := set_config('fanin.rows_ac8caa4bd46ff7f5', mark || case when whole then 'all' else (recorded + 1)::text end, true);
    return null;
  end
  $fanin_rule$;

  -- Row triggers, unlike statement triggers, fire for whichever table of a
  -- hierarchy a statement names, and later partitions inherit them.
  for member in
    with recursive tree(id, depth) as (
      select watched::oid, 0
      union all select i.inhrelid, depth + 1 from pg_inherits i join tree on i.inhparent = tree.id
    )
    select id::regclass as relation from tree order by depth
  loop
    if not exists (select from pg_trigger where tgrelid = member.relation and tgname = 'fanin_888dbb9e144fff25') then
      execute format('create trigger fanin_888dbb9e144fff25 after insert or update or delete on %s for each row execute function %s()', member.relation, '"box".fanin_888dbb9e144fff25');
    end if;
    if not exists (select from pg_trigger where tgrelid = member.relation and tgname = 'fanin_888dbb9e144fff25_truncate') then
      execute format('create trigger fanin_888dbb9e144fff25_truncate after truncate on %s execute function %s()', member.relation, '"box".fanin_888dbb9e144fff25');
    end if;
    if exists (select from pg_trigger where tgrelid = member.relation and tgname in ('fanin_888dbb9e144fff25', 'fanin_888dbb9e144fff25_truncate') and tgenabled <> 'A') then
      execute format('alter table %s enable always trigger fanin_888dbb9e144fff25, enable always trigger fanin_888dbb9e144fff25_truncate', member.relation);
      -- Nobody recorded the writes until now.
      insert into "box".fanin_outbox (version, kind) values (1, 'user');
    end if;
  end loop;
end
$fanin$;
