-- The landed rows, but for those that the same bytes now give anew, under another name or other settings.
select * from landed
where file not in (select file from redone where is_whole)
    and not (
        file in (select file from redone)
        and (in_source or exists (
            from incoming join redone on redone.now = incoming.file
            where redone.file = landed.file and incoming.date = landed.date and incoming.open = landed.open
        ))
    )
