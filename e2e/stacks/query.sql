-- name: UsersByID :many
select * from users where id = any(@ids::bigint[]);

-- name: PostsByUser :many
select * from posts where user_id = any(@ids::bigint[]) order by id;

-- name: RenameUser :exec
update users set name = $2 where id = $1;
