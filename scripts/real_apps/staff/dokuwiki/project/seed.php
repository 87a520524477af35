<?php
// Makes up a handbook: 70 pages, some with a history, two files and 46 users.

[, $username, $password] = $argv;
$hash = password_hash($password, PASSWORD_BCRYPT);
$users = "$username:$hash:Office Clerk:clerk@example.com:admin,user\n";
$unknown = password_hash(random_int(0, PHP_INT_MAX), PASSWORD_BCRYPT);
foreach (['Archer', 'Brook', 'Castle', 'Dunn', 'Ellis'] as $last) {
    foreach (['Ann', 'Ben', 'Cleo', 'Dev', 'Eva', 'Finn', 'Gita', 'Hugo', 'Ida'] as $first) {
        $login = strtolower($first[0] . $last);
        $groups = in_array($login, ['cbrook', 'hellis']) ? 'user,finance' : 'user';
        $users .= "$login:$unknown:$first $last:$login@example.com:$groups\n";
    }
}
file_put_contents('wiki/conf/users.auth.php', $users);
file_put_contents('wiki/conf/acl.auth.php', "*\t@ALL\t0\n*\t@user\t8\n");

define('DOKU_INC', __DIR__ . '/wiki/');
define('NOSESSION', 1);
require DOKU_INC . 'inc/init.php';

function write($id, $text, $user = 'aarcher', $summary = 'created')
{
    $_SERVER['REMOTE_USER'] = $user;
    saveWikiText($id, $text, $summary);
}

write('start', "====== Office handbook ======\n\n  * [[office:phones]]\n  * [[office:hours]]\n"
    . "  * [[office:parking]]\n  * [[office:visitors]]\n  * [[office:rota]]\n"
    . "  * [[policy:expenses]]\n  * [[policy:leave]]\n");
write('office:phones', "====== Phones ======\n\n^ Desk ^ Extension ^\n| Reception | 4100 |\n"
    . "| Post room | 4172 |\n| Payroll | 4236 |\n");
write('office:hours', "====== Opening hours ======\n\nWe open at 08:30 and close at 17:00.\n");
write('office:parking', "====== Parking ======\n\nStaff park behind the depot.\n");
write('office:visitors', "====== Visitors ======\n\nVisitors sign in at reception.\n");
write('office:rota', "====== Kitchen rota ======\n\n^ Day ^ Who ^\n| Monday | Ann |\n");
write('office:fax', "====== Fax ======\n\nThe fax is by the stairs.\n");
write('policy:leave', "====== Leave ======\n\nAsk first. Claim travel under [[policy:expenses]].\n");
write('policy:expenses', "====== Expenses ======\n\nMileage is paid at 40p a mile.\n");
write('finance:budget', "====== Budget ======\n\nSee {{finance:budget.pdf}}.\n");
for ($n = 1; $n <= 60; $n++) {
    $item = $n == 37 ? 'The defibrillator is now in the north lobby.' : "Item $n was agreed.";
    write(sprintf('minutes:week%02d', $n), "====== Minutes of week $n ======\n\n$item\n");
}
// A revision is named by its second.
sleep(1);
write('policy:expenses', "====== Expenses ======\n\nMileage is paid at 45p a mile.\n", 'cbrook', 'New rate');
write('office:parking', "====== Parking ======\n\nasdf\n", 'ddunn', 'oops');

foreach (['finance/budget.pdf', 'office/oldplan.pdf'] as $name) {
    io_saveFile(DOKU_INC . "data/media/$name", "%PDF-1.4\n%%EOF\n");
}
