package sim

// checkLimitsUsed wants each backlog to have a cause: while a lane waits, the fullest of its limits
// and the slots must be 97% used. That holds for any mix, with no need to work out each lane's due.
func checkLimitsUsed(e *evidence) []finding {
	if e.s.API.Allows > 0 { // the learnt rate is the limit; see checkHiddenLimitUsed
		return nil
	}
	return e.checkUse(0.97, func(job *Job) gauge { return e.hindrance(job) }, 0)
}
