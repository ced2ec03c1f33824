create table users (
	id int primary key,
	name text not null,
	constraint one_name unique (name) deferrable initially deferred
);

create table posts (
	id bigint primary key,
	user_id int not null references users,
	title text not null,
	tags text[] not null default '{}',
	created_at timestamptz not null default now()
);
