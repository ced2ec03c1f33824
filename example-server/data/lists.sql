set local search_path = fanin_example;

-- One index for each sort of an org's members.
create index on users (org_id, name, id);
create index on users (org_id, id);

create table tags (id bigint primary key, name text not null);
insert into tags select n, 'Tag ' || n from generate_series(1, 20) n;

create table post_tags (
	post_id bigint references posts on delete cascade,
	tag_id  bigint references tags on delete cascade,
	primary key (post_id, tag_id)
);
insert into post_tags select id, (id + n * 7) % 20 + 1 from posts, generate_series(0, 1) n where id <= 1000;

analyze tags, post_tags;
