@total = common global i64 0

declare void @add_forty()

define i64 @check() {
  atomicrmw add ptr @total, i64 2 seq_cst
  call void @add_forty()
  %total = load i64, ptr @total
  ret i64 %total
}

; ---

@total = common global i64 0

define void @add_forty() {
  atomicrmw add ptr @total, i64 40 seq_cst
  ret void
}
