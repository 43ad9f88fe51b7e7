-- Lets a task be started again, since its call was not carried out.
--
-- ARGV[1]  id
-- ARGV[2]  attempt: the one that started it
--
-- Reply: 1
forgetCall(ARGV[1], ARGV[2])
return 1
