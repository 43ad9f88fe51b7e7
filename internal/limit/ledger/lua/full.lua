-- Every script starts with this write, which changes nothing. Redis then refuses the script no other
-- write for lack of memory, so a backlog that has filled Redis can drain. Counts are small, and expire.
redis.pcall('HDEL', KEYS[1], '')

