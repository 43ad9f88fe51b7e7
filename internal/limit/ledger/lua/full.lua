-- Every step that writes starts with this write, which changes nothing. Redis then refuses it no other
-- write for lack of memory, so a backlog that has filled Redis can drain. Counts are small, and expire.
redis.pcall('HDEL', KEYS[1], '')

