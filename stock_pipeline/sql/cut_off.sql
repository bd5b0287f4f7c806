-- A file that ends without a line break may have been cut inside its last cell. That shows as a
-- number that is only the start of the one already landed.
select incoming.file, incoming.line, 'the file ends in the middle of this row' as reason
from incoming
join earlier using (ticker, date)
where incoming.unterminated
    and earlier.standing = 'kept'
    and list_bool_or(list_transform(
        [
            [incoming.open::varchar, earlier.open::varchar],
            [incoming.high::varchar, earlier.high::varchar],
            [incoming.low::varchar, earlier.low::varchar],
            [incoming.close::varchar, earlier.close::varchar],
            [incoming.volume::varchar, earlier.volume::varchar]
        ],
        lambda pair: pair[1] is distinct from pair[2]
            and starts_with(pair[2], regexp_replace(coalesce(pair[1], ''), '\.0$', ''))
    ))
