;;; Threads that signals stop for collection, errors as traps, guard pages and a time-out.
(defun tree (depth) (if (zerop depth) nil (cons (tree (1- depth)) (tree (1- depth)))))
(defun recurse (n) (1+ (recurse (1+ n))))
(defun churn () (loop repeat 100 sum (length (tree 14))))
(defmacro show-condition (form)
  `(format t "~a~%" (handler-case ,form (serious-condition (condition) (type-of condition)))))

(format t "~a~%" (mapcar #'sb-thread:join-thread (loop repeat 3 collect (sb-thread:make-thread #'churn))))
(show-condition (recurse 0))
(show-condition (car (eval 3)))
(show-condition (/ 1.0 (eval 0.0)))
(show-condition (sb-ext:with-timeout 0.05 (loop)))
(sb-ext:gc :full t)
(format t "~~ ~a~%" (get-internal-real-time))
